#include <sentencepiece_processor.h>

#include <mutex>

#include "base/error.h"
#include "tokenizer/stages/segmenters.h"

namespace spillway::tokenizing {

using Processor = sentencepiece::SentencePieceProcessor;

class SentencePiece::Model {
 public:
  explicit Model(std::string_view bytes) {
    if (!as_trained_.LoadFromSerializedProto(bytes).ok()) {
      refuse("it is not a sentencepiece model");
    }
  }

  const Processor& as_trained() const { return as_trained_; }

  // The library has no switch for this, but a protobuf message takes later fields over earlier.
  const Processor& without_prefix() {
    std::call_once(loaded_, [&] {
      // normalizer_spec { add_dummy_prefix: false }
      constexpr std::string_view no_prefix("\x1A\x02\x18\x00", 4);
      check(without_prefix_.LoadFromSerializedProto(
          as_trained_.serialized_model_proto().append(no_prefix)));
    });
    return without_prefix_;
  }

  static void check(const sentencepiece::util::Status& status) {
    if (!status.ok()) fail("sentencepiece failed: {}", status.message());
  }

 private:
  Processor as_trained_;
  Processor without_prefix_;
  std::once_flag loaded_;
};

SentencePiece::SentencePiece(std::string_view bytes) : model_(std::make_shared<Model>(bytes)) {}

std::vector<std::string> SentencePiece::pieces() const {
  const Processor& processor = model_->as_trained();
  std::vector<std::string> pieces(processor.GetPieceSize());
  for (int id = 0; id < std::ssize(pieces); ++id) pieces[id] = processor.IdToPiece(id);
  return pieces;
}

Segmenter SentencePiece::segmenter(std::shared_ptr<const Vocabulary> vocabulary, Token unknown,
                                   Prefix prefix) const {
  return [model = model_, vocabulary = std::move(vocabulary), unknown, prefix](
             Word word, std::vector<Token>& tokens) {
    const Processor& processor =
        applies(prefix, word) ? model->as_trained() : model->without_prefix();
    std::vector<std::string> pieces;
    Model::check(processor.Encode(word.text, &pieces));
    for (const std::string& piece : pieces) {
      tokens.push_back(vocabulary->find(piece).value_or(unknown));
    }
  };
}

}  // namespace spillway::tokenizing

#include <sentencepiece_processor.h>

#include <mutex>

#include "base/error.h"
#include "tokenizer/stages/segmenters.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

using Processor = sentencepiece::SentencePieceProcessor;

void check(const sentencepiece::util::Status& status) {
  if (!status.ok()) fail("sentencepiece failed: {}", status.message());
}

std::vector<std::string> encode(const Processor& processor, std::string_view text) {
  std::vector<std::string> pieces;
  check(processor.Encode(text, &pieces));
  return pieces;
}

bool is_one_unknown(const Processor& processor, std::string_view text) {
  const std::vector<std::string> pieces = encode(processor, text);
  return (pieces.size() == 1 || (pieces.size() == 2 && pieces[0] == space_mark)) &&
         processor.IsUnknown(processor.PieceToId(pieces.back()));
}

// The library joins a run of unknown characters in quadratic time, so long runs are given to it in
// parts. Finds a place well inside one, or else the end of the text.
std::size_t next_cut(const Processor& processor, std::string_view text, std::size_t from) {
  constexpr std::size_t stride = 4096;
  constexpr std::size_t margin = 32;
  const auto character_start = [&](std::size_t at) {
    while (U8_IS_TRAIL(text[at])) --at;
    return at;
  };
  const auto unknown_between = [&](std::size_t begin, std::size_t end) {
    begin = character_start(begin);
    return is_one_unknown(processor, text.substr(begin, character_start(end) - begin));
  };
  for (std::size_t at = from + stride; at + margin < text.size(); at += stride) {
    if (unknown_between(at - margin, at + margin) && unknown_between(at - margin, at) &&
        unknown_between(at, at + margin)) {
      return character_start(at);
    }
  }
  return text.size();
}

}  // namespace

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
    const auto append = [&](const Processor& processor, std::string_view text) {
      for (const std::string& piece : encode(processor, text)) {
        tokens.push_back(vocabulary->find(piece).value_or(unknown));
      }
    };
    std::size_t end = next_cut(model->as_trained(), word.text, 0);
    append(applies(prefix, word) ? model->as_trained() : model->without_prefix(),
           word.text.substr(0, end));
    for (std::size_t begin = end; begin < word.text.size(); begin = end) {
      end = next_cut(model->as_trained(), word.text, begin);
      tokens.pop_back();  // the unknown run goes on, and is one token
      append(model->without_prefix(), word.text.substr(begin, end - begin));
    }
  };
}

}  // namespace spillway::tokenizing

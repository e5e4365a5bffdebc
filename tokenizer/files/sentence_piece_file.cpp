#include "tokenizer/files/sentence_piece_file.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/error.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

using Type = SentencePiece::Type;

[[noreturn]] void refuse_file() { refuse("it is not a sentencepiece model"); }

// A field of a protobuf message.
struct Field {
  std::uint64_t number = 0;
  std::uint64_t integer = 0;  // if it is a varint
  std::string_view bytes;     // otherwise
};

std::string_view take_bytes(std::string_view& message, std::uint64_t size) {
  if (size > message.size()) refuse_file();
  const std::string_view bytes = message.substr(0, size);
  message.remove_prefix(size);
  return bytes;
}

std::uint64_t take_varint(std::string_view& message) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const std::uint64_t byte = static_cast<std::uint8_t>(take_bytes(message, 1)[0]);
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  refuse_file();
}

void for_each_field(std::string_view message, const auto& visit) {
  enum WireType { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };
  while (!message.empty()) {
    const std::uint64_t tag = take_varint(message);
    Field field{.number = tag >> 3};
    switch (tag & 7) {
      case varint:
        field.integer = take_varint(message);
        break;
      case fixed64:
        field.bytes = take_bytes(message, 8);
        break;
      case sized:
        field.bytes = take_bytes(message, take_varint(message));
        break;
      case fixed32:
        field.bytes = take_bytes(message, 4);
        break;
      default:
        refuse_file();
    }
    visit(field);
  }
}

void read_piece(std::string_view message, SentencePiece& model) {
  std::string_view piece;
  float score = 0;
  Type type = Type::normal;
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) piece = field.bytes;
    if (field.number == 2 && field.bytes.size() == sizeof score) {
      std::memcpy(&score, field.bytes.data(), sizeof score);
    }
    if (field.number == 3) type = static_cast<Type>(field.integer);
  });
  if (piece.empty() || std::isnan(score)) refuse_file();
  require_utf8(piece, "one of its pieces");
  model.pieces.set(checked_token_id(model.pieces.size()), piece);
  model.scores.push_back(score);
  model.types.push_back(type);
}

void read_trainer_spec(std::string_view message, SentencePiece& model) {
  enum ModelType { unigram = 1, bpe = 2 };
  for_each_field(message, [&](const Field& field) {
    if (field.number == 3) {
      model.is_bpe = field.integer == bpe;
      if (!model.is_bpe && field.integer != unigram) refuse("it is neither BPE nor unigram");
    }
    if (field.number == 24) model.whitespace_as_suffix = field.integer != 0;
    if (field.number == 35) model.byte_fallback = field.integer != 0;
  });
}

void read_normalizer_spec(std::string_view message, SentencePiece& model) {
  for_each_field(message, [&](const Field& field) {
    if (field.number == 2) model.character_rules = field.bytes;
    if (field.number == 3) model.add_dummy_prefix = field.integer != 0;
    if (field.number == 4) model.remove_extra_whitespaces = field.integer != 0;
    if (field.number == 5) model.escape_whitespaces = field.integer != 0;
  });
}

}  // namespace

SentencePiece parse_sentence_piece(std::string_view bytes) {
  SentencePiece model;
  for_each_field(bytes, [&](const Field& field) {
    if (field.number == 1) read_piece(field.bytes, model);
    if (field.number == 2) read_trainer_spec(field.bytes, model);
    if (field.number == 3) read_normalizer_spec(field.bytes, model);
  });
  if (std::ranges::count(model.types, Type::unknown) != 1) refuse_file();
  return model;
}

}  // namespace spillway::tokenizing

#pragma once

#include <string_view>

#include "tokenizer/stages/sentence_piece.h"

namespace spillway::tokenizing {

// Reads a `.model` or `.spm` file, which is sentencepiece's ModelProto message.
SentencePiece parse_sentence_piece(std::string_view bytes);

}  // namespace spillway::tokenizing

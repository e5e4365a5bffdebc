#pragma once

#include <string>
#include <vector>

#include "coordinator/requests/request.h"
#include "model/model.h"
#include "tokenizer/tokenizer.h"

// How a request becomes a chat, and a chat becomes tokens, for every front end.
namespace spillway {

// Whether the checkpoint has a chat template that ends a turn with one of its end tokens. Base
// models often ship their family's template, but were not trained to end its turns.
bool is_instruct(const Model& model, const Tokenizer* tokenizer);

// For text from the command line or a text file: a user's message if `defaults.chat` is true, and
// otherwise a raw prompt.
Request request_for_text(std::string text, Request defaults);

// `request.prompt` must be a Chat.
std::vector<Token> encode_chat(const Tokenizer& tokenizer, const Request& request);

}  // namespace spillway

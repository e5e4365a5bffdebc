// /tokenize and /detokenize, in vLLM's shape.
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "api/fields.h"
#include "base/error.h"
#include "coordinator/requests/chat_prompt.h"
#include "server/routes.h"
#include "server/service.h"

namespace spillway {
namespace {

// As JSON text, which takes a fraction of the memory that JSON values would.
std::string tokenize(const Served& served, const Json& json) {
  const Tokenizer& tokenizer = served.required_tokenizer();
  Fields body(json, "the body");
  std::vector<Token> tokens;
  if (const Json* messages = body.take("messages")) {
    Json fields = body.take_request_fields();
    fields["messages"] = *messages;
    tokens = encode_chat(tokenizer, parse_request(fields, served.defaults));
  } else {
    tokens = tokenizer.encode(
        body.required_text("prompt"),
        {.add_special_tokens = body.flag("add_special_tokens").value_or(true),
         .source_lang =
             body.text("source_lang").value_or(served.defaults.source_lang.value_or(""))});
  }
  body.ignore({"model"});
  body.refuse_others();
  return fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}]}})", tokens.size(),
                     served.context_length(), fmt::join(tokens, ","));
}

Json detokenize(const Served& served, const Json& json) {
  Fields body(json, "the body");
  const Json& tokens = body.required("tokens");
  const bool skip_special_tokens = body.flag("skip_special_tokens").value_or(false);
  body.ignore({"model"});
  body.refuse_others();

  const auto is_token = [&](const Json& id) {
    return id.is_number_unsigned() &&
           std::cmp_less(id.get<std::uint64_t>(), served.model.vocabulary);
  };
  if (!tokens.is_array() || !std::all_of(tokens.begin(), tokens.end(), is_token)) {
    refuse("`tokens` must be a list of ids from 0 to {}", served.model.vocabulary - 1);
  }
  return {{"prompt", served.required_tokenizer().decode(tokens.get<std::vector<Token>>(),
                                                        skip_special_tokens)}};
}

}  // namespace

void add_token_routes(Routes& routes, const Service& service) {
  routes.push_back({"POST", "/tokenize", [&](const Call& call) {
                      call.exchange->reply({.body = tokenize(service.served(), call.json())});
                    }});
  routes.push_back({"POST", "/detokenize", [&](const Call& call) {
                      call.reply(detokenize(service.served(), call.json()));
                    }});
}

}  // namespace spillway

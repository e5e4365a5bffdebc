// LibreTranslate's /translate and /languages.
#include <unicode/locid.h>

#include <nlohmann/json.hpp>

#include "api/fields.h"
#include "base/error.h"
#include "server/access.h"
#include "server/form.h"
#include "server/routes.h"
#include "server/service.h"

namespace spillway {
namespace {

// Clients send JSON or a form, where a repeated field is a list. `curl -d` calls either a form.
Json read_body(const Call& call) {
  const bool is_json = call.request.header("content-type").starts_with("application/json") ||
                       call.request.body.starts_with('{');
  if (is_json) return call.json();
  Json body = Json::object();
  for (const auto& [name, value] : parse_form(call.request)) {
    Json& field = body[name];
    if (field.is_string()) field = Json::array({field});
    if (field.is_array()) {
      field.push_back(value);
    } else {
      field = value;
    }
  }
  return body;
}

Json translation_json(const std::vector<Answer>& answers, bool as_list) {
  Json texts = Json::array();
  bool cut = false;
  for (const Answer& answer : answers) {
    texts.push_back(answer.completions.front().text);
    cut = cut || answer.completions.front().finish_reason == FinishReason::length;
  }
  Json reply = {{"translatedText", as_list ? texts : texts.front()}};
  if (cut) reply["finish_reason"] = name_of(FinishReason::length);
  for (const Answer& answer : answers) report_losses(answer.completions.front(), reply);
  return reply;
}

void translate(Service& service, const Access& access, const Call& call) {
  const Json json = read_body(call);
  Fields body(json, "the body");
  access.check_key(call.request, body.text("api_key").value_or(""));

  const Served& served = service.served();
  body.allow_only("format", {"text"});
  body.allow_only("alternatives", {0, "0"});
  body.allow_only("n", {1});
  Request settings = prompt_settings(body.take_request_fields(), served.defaults);
  settings.n = 1;
  settings.source_lang = body.required_text("source");
  settings.target_lang = body.required_text("target");
  if (settings.source_lang == "auto") refuse("`source` must name a language: none is detected");
  const Json& texts = body.required("q");
  body.refuse_others();

  const bool as_list = texts.is_array();
  service.generate(requests_for(text_list(texts, "q"), settings, "q"), call.exchange,
                   {.on_answers = [as_list, exchange = call.exchange](const auto& answers) {
                     exchange->reply({.body = json_text(translation_json(answers, as_list))});
                   }});
}

Json languages_json(const Served& served) {
  Json languages = Json::array();
  auto targets = served.preparer.language_pairs();
  for (const auto& [source, codes] : served.preparer.language_pairs()) {
    for (const std::string& code : codes) targets.try_emplace(code);  // clients look names up here
  }
  for (const auto& [code, codes] : targets) {
    icu::UnicodeString english;
    std::string name;
    icu::Locale(code.c_str()).getDisplayName(icu::Locale::getEnglish(), english).toUTF8String(name);
    languages.push_back({{"code", code}, {"name", name}, {"targets", codes}});
  }
  return languages;
}

}  // namespace

void add_translate_routes(Routes& routes, Service& service, const Access& access) {
  routes.push_back({.method = "POST",
                    .path = "/translate",
                    .handle = [&](const Call& call) { translate(service, access, call); },
                    .key = KeyIn::header_or_body});
  // LibreTranslate's clients ask for these without their key.
  routes.push_back(
      {.method = "GET",
       .path = "/languages",
       .handle = [&](const Call& call) { call.reply(languages_json(service.served())); },
       .key = KeyIn::nowhere});
}

}  // namespace spillway

#include "coordinator/requests/request_processor.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.h"
#include "coordinator/decoding/stop_filter.h"
#include "coordinator/requests/answer.h"
#include "coordinator/requests/chat_prompt.h"
#include "tokenizer/sentences.h"
#include "tokenizer/unicode.h"

namespace spillway {
namespace {

// Sentences times samples.
constexpr std::size_t max_sequence_groups = 65536;

// Far more than any language needs, yet it ends a translation that repeats itself.
int longest_translation(int source_tokens) { return 4 * source_tokens + 256; }

// Some chat models end their turns with a token that only their tokenizer names.
CheckpointSettings with_tokenizer_end(CheckpointSettings checkpoint, const Model& model,
                                      const Tokenizer* tokenizer) {
  const auto end = tokenizer && !model.has_encoder() ? tokenizer->eos_token() : std::nullopt;
  if (end && *end < model.vocabulary && std::ranges::count(checkpoint.end_tokens, *end) == 0) {
    checkpoint.end_tokens.push_back(*end);
  }
  return checkpoint;
}

// A stop string that names special tokens must match them too, although the text leaves them out.
void add_special_stops(const Tokenizer& tokenizer, Settings& settings) {
  for (const std::string& stop : std::vector(settings.stop)) {
    std::string hidden = stop;
    for (const Token token : tokenizer.encode(stop, {.add_special_tokens = false})) {
      const std::string_view name = tokenizer.special_text(token);
      if (name.empty() || hidden.find(name) == std::string::npos) continue;
      hidden = tokenizing::replace_all(hidden, name, hidden_token(token));
      settings.hidden_tokens.push_back(token);
    }
    if (hidden != stop) settings.stop.push_back(std::move(hidden));
  }
}

// Nothing may end or edit a constrained answer behind the grammar's back. The checkpoint's own
// settings are meant for free text, and give way.
void make_way_for_constraint(const Request& request, Settings& settings) {
  const auto refuse_if = [](bool given, std::string_view name) {
    if (given) refuse("`{}` cannot go with a constraint, since it would break the answer", name);
  };
  refuse_if(request.stop && !request.stop->empty(), "stop");
  refuse_if(request.ignore_eos == true, "ignore_eos");
  refuse_if(request.clean_up_tokenization_spaces == true, "clean_up_tokenization_spaces");
  settings.stop.clear();
  settings.penalties.no_repeat_ngram_size = request.no_repeat_ngram_size.value_or(0);
  settings.decoding.verbatim = true;
}

std::uint64_t fresh_seed() {
  thread_local std::mt19937_64 seeds(std::random_device{}());
  return seeds();
}

}  // namespace

RequestProcessor::RequestProcessor(const Model& model, const Tokenizer* tokenizer,
                                   CheckpointSettings checkpoint)
    : model_(&model),
      tokenizer_(tokenizer),
      checkpoint_(std::make_shared<const CheckpointSettings>(
          with_tokenizer_end(std::move(checkpoint), model, tokenizer))),
      languages_(model, tokenizer, *checkpoint_) {}

const Tokenizer& RequestProcessor::tokenizer() const {
  if (!tokenizer_) refuse("this checkpoint has no tokenizer, so `prompt` must be token ids");
  return *tokenizer_;
}

void RequestProcessor::check_token(Token token, std::string_view field) const {
  if (token >= 0 && token < model_->vocabulary) return;
  refuse("`{}` holds token {}, but the model's ids end at {}", field, token,
         model_->vocabulary - 1);
}

Settings RequestProcessor::settings(const Request& request) const {
  const TranslationTask* task = languages_.task(request);
  const auto& checkpoint = task ? task->settings : checkpoint_;
  const Request& defaults = checkpoint->defaults;
  const auto inherit = [&](auto field, auto& setting) {
    if (const auto& value = request.*field ? request.*field : defaults.*field) setting = *value;
  };
  Settings settings{.checkpoint = checkpoint};
  inherit(&Request::n, settings.answers);
  inherit(&Request::max_tokens, settings.max_tokens);
  inherit(&Request::ignore_eos, settings.ignore_eos);
  inherit(&Request::stop, settings.stop);
  inherit(&Request::stop_token_ids, settings.stop_tokens);
  inherit(&Request::skip_special_tokens, settings.decoding.skip_special_tokens);
  settings.decoding.clean_up_tokenization_spaces = request.clean_up_tokenization_spaces;
  inherit(&Request::top_p, settings.sampling.top_p);
  inherit(&Request::top_k, settings.sampling.top_k);
  inherit(&Request::min_p, settings.sampling.min_p);
  inherit(&Request::repetition_penalty, settings.penalties.repetition);
  inherit(&Request::presence_penalty, settings.penalties.presence);
  inherit(&Request::frequency_penalty, settings.penalties.frequency);
  inherit(&Request::no_repeat_ngram_size, settings.penalties.no_repeat_ngram_size);
  inherit(&Request::length_penalty, settings.length_penalty);
  inherit(&Request::early_stopping, settings.early_stopping);
  inherit(&Request::logprobs, settings.logprobs);
  if (request.constraint) make_way_for_constraint(request, settings);

  const bool inherits_sampling = checkpoint->samples && request.num_beams.value_or(1) == 1;
  settings.sampling.temperature =
      request.temperature.value_or(inherits_sampling ? defaults.temperature.value_or(1) : 0);
  settings.beams =
      request.num_beams.value_or(request.temperature > 0 ? 1 : defaults.num_beams.value_or(1));
  if (settings.max_tokens == 0) settings.beams = 1;
  if (settings.beams > 1 && settings.sampling.temperature > 0) {
    refuse(
        "the checkpoint's generation settings ask for beam search that samples, which is not "
        "implemented; choose with `num_beams` (--num-beams) or `temperature` (--temperature)");
  }
  if (settings.beams > 1 && settings.answers > settings.beams) {
    refuse("`n` ({}) is above `num_beams` ({})", settings.answers, settings.beams);
  }
  if (settings.sampling.temperature > 0) settings.seed = request.seed.value_or(fresh_seed());

  if (request.logit_bias) {
    for (const auto& [token, bias] : *request.logit_bias) {
      check_token(token, "logit_bias");
      settings.penalties.biases.push_back({token, bias});
    }
  }
  if (!settings.stop.empty() && !tokenizer_) refuse("`stop` needs a checkpoint with a tokenizer");
  if (tokenizer_ && settings.decoding.skip_special_tokens) add_special_stops(*tokenizer_, settings);
  for (const Token token : settings.stop_tokens) check_token(token, "stop_token_ids");
  settings.scores_prompt = request.echo == true && settings.logprobs >= 0;
  if (settings.scores_prompt && model_->has_encoder()) {
    refuse("`echo` with `logprobs` needs a model without an encoder, which scores its prompt");
  }
  return settings;
}

PreparedRequest RequestProcessor::prepare(const Request& request) const {
  PreparedRequest prepared{.settings = settings(request)};
  const Direction direction = languages_.direction(request);
  const auto* text = std::get_if<std::string>(&request.prompt);
  if (text && direction.translates) {
    add_sentences(request, direction, prepared);
  } else {
    add_part(encode(request, direction), request, direction, prepared);
  }
  prepared.is_chat = std::holds_alternative<Chat>(request.prompt);
  prepared.continues_prompt =
      !model_->has_encoder() && (!prepared.is_chat || request.continue_final_message);
  if (request.echo == true && tokenizer_) {
    prepared.echo =
        text && !prepared.truncated ? *text : tokenizer_->decode(prepared.prompt_tokens, false);
  }
  prepared.memory = memory_need(request, prepared, model_->vocabulary);
  return prepared;
}

void RequestProcessor::add_sentences(const Request& request, const Direction& direction,
                                     PreparedRequest& prepared) const {
  const auto text =
      std::string_view(std::get<std::string>(request.prompt)).substr(direction.tag_size);
  auto sentences = request.constraint ? std::vector{text} : split_sentences(text);
  if (sentences.empty()) {
    if (!tokenizing::trim(text).empty()) prepared.ending = text;
    return;
  }
  if (!request.split_sentences) sentences = {text};
  if (sentences.size() * prepared.settings.answers > max_sequence_groups) {
    refuse("the text has {} sentences, and one request may translate {}", sentences.size(),
           max_sequence_groups / prepared.settings.answers);
  }
  std::size_t done = 0;
  for (const std::string_view sentence : sentences) {
    add_part(tokenizer().encode(direction.instruction + std::string(sentence), direction.encoding),
             request, direction, prepared);
    PromptPart& part = prepared.parts.back();
    const std::size_t start = sentence.data() - text.data();
    part.lead = text.substr(done, start - done);
    if (request.min_tokens)
      part.min_tokens = static_cast<int>(divide_up(*request.min_tokens, std::ssize(sentences)));
    done = start + sentence.size();
  }
  prepared.ending = text.substr(done);
}

std::vector<Token> RequestProcessor::encode(const Request& request,
                                            const Direction& direction) const {
  using Tokens = std::vector<Token>;
  return std::visit(
      Overloaded{
          [](std::monostate) -> Tokens { refuse("a request needs `prompt` or `messages`"); },
          [](const Tokens& ids) { return ids; },
          [&](const std::string& text) { return tokenizer().encode(text, direction.encoding); },
          [&](const Chat&) { return encode_chat(tokenizer(), request); },
      },
      request.prompt);
}

void RequestProcessor::add_part(std::vector<Token> tokens, const Request& request,
                                const Direction& direction, PreparedRequest& prepared) const {
  if (tokens.empty()) {
    if (model_->has_encoder() || !checkpoint_->bos_token) refuse("`prompt` is empty");
    tokens = {*checkpoint_->bos_token};
  }
  if (std::ssize(tokens) > longest_prompt(prepared.settings)) {
    if (!request.truncate) refuse_long_prompt(tokens.size());
    truncate(tokens, request, direction, prepared.settings);
    prepared.truncated = true;
  }
  for (const Token token : tokens) check_token(token, "prompt");
  prepared.prompt_tokens.insert(prepared.prompt_tokens.end(), tokens.begin(), tokens.end());

  tokens.shrink_to_fit();
  PromptPart& part = prepared.parts.emplace_back();
  if (model_->has_encoder()) {
    if (!direction.decoder_start) refuse("the checkpoint names no `decoder_start_token_id`");
    part.source = std::move(tokens);
    part.prefix = {*direction.decoder_start};
    check_token(*direction.decoder_start, "target_lang");
  } else {
    part.prefix = std::move(tokens);
  }
  if (part.prefix.size() == 1 && direction.forced_first) {
    check_token(*direction.forced_first, "target_lang");
    part.forced_first = direction.forced_first;
  }
  limit_answer(part, request, direction, prepared.settings);
}

// Leaves room for one token of answer.
int RequestProcessor::longest_prompt(const Settings& settings) const {
  return model_->context - (!model_->has_encoder() && settings.max_tokens > 0 ? 1 : 0);
}

void RequestProcessor::refuse_long_prompt(std::size_t tokens) const {
  if (std::cmp_greater(tokens, model_->context)) {
    refuse_length("the prompt has {} tokens, but the model's context length is {}", tokens,
                  model_->context);
  }
  refuse_length("the prompt has {} tokens, and the model's context length is {}, so no answer fits",
                tokens, model_->context);
}

// A source keeps its start and a prompt its end. Both keep the special tokens at the cut end.
void RequestProcessor::truncate(std::vector<Token>& tokens, const Request& request,
                                const Direction& direction, const Settings& settings) const {
  const int longest = longest_prompt(settings);
  if (longest < 1) refuse_long_prompt(tokens.size());
  std::vector<Token> frame;
  if (tokenizer_) frame = tokenizer_->encode("", direction.encoding);

  if (model_->has_encoder()) {
    const auto closing =
        std::mismatch(tokens.rbegin(), tokens.rend(), frame.rbegin(), frame.rend());
    const int kept = std::min<int>(closing.first - tokens.rbegin(), longest - 1);
    tokens.erase(tokens.begin() + (longest - kept), tokens.end() - kept);
    return;
  }
  const int context = model_->context;
  const int length = context - std::min(request.max_tokens.value_or(context / 4), context / 2);
  const int kept =
      std::min<int>(std::ranges::mismatch(tokens, frame).in1 - tokens.begin(), length - 1);
  tokens.erase(tokens.begin() + kept, tokens.end() - (length - kept));
}

void RequestProcessor::limit_answer(PromptPart& part, const Request& request,
                                    const Direction& direction, const Settings& settings) const {
  const int source = static_cast<int>(part.source.size());
  const int prefix = static_cast<int>(part.prefix.size());
  part.min_tokens = request.min_tokens.value_or(
      settings.checkpoint->defaults.min_tokens.value_or(settings.checkpoint->min_length - prefix));
  if (request.constraint) part.min_tokens = request.min_tokens.value_or(0);

  part.max_tokens = std::min(settings.max_tokens, model_->context - prefix);
  if (direction.translates && !request.max_tokens) {
    part.max_tokens =
        std::min(part.max_tokens, std::max(longest_translation(source), part.min_tokens));
  }
}

}  // namespace spillway

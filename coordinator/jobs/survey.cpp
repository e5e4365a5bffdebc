#include "coordinator/jobs/survey.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"

namespace spillway {
namespace {

using Kind = RowFormat::Kind;

// Between `size` and twice as many requests, evenly spaced however many are offered.
class EvenSample {
 public:
  void offer(const Request& request) {
    if (offered_++ % stride_ != 0) return;
    kept_.push_back(request);
    if (kept_.size() < 2 * size) return;
    for (std::size_t place = 1; place < size; ++place) kept_[place] = std::move(kept_[2 * place]);
    kept_.resize(size);
    stride_ *= 2;
  }

  std::vector<Request> take() { return std::move(kept_); }

 private:
  static constexpr std::size_t size = 64;
  std::vector<Request> kept_;
  std::int64_t offered_ = 0;
  std::int64_t stride_ = 1;
};

// The heaviest few: bytes only hint at tokens, and the very heaviest may be unable to run.
class HeaviestSample {
 public:
  void offer(const Request& request, std::int64_t weight) {
    if (kept_.size() == size && weight <= kept_.begin()->first) return;
    kept_.emplace(weight, request);
    if (kept_.size() > size) kept_.erase(kept_.begin());
  }

  void append_to(std::vector<Request>& requests) {
    for (auto& [weight, request] : kept_) requests.push_back(std::move(request));
  }

 private:
  static constexpr std::size_t size = 8;
  std::multimap<std::int64_t, Request> kept_;
};

std::int64_t answer_weight(const Request& request) {
  constexpr std::int64_t unlimited = 1 << 20;
  const int sequences = std::max(request.n.value_or(1), request.num_beams.value_or(1));
  return sequences * (request.max_tokens ? *request.max_tokens : unlimited);
}

RowFormat format_from_names(const Input& input, const JobSpec& spec) {
  if (spec.output_key.empty() || spec.output_key == "error" ||
      std::ranges::count(request_fields(), spec.output_key) > 0) {
    refuse("--output-key cannot be \"{}\"; choose a name that rows do not use", spec.output_key);
  }
  const Kind kind = spec.openai_only                  ? Kind::openai
                    : input.is_json()                 ? Kind::json
                    : has_json_extension(spec.output) ? Kind::text_to_json
                                                      : Kind::text;
  const Request& defaults = spec.defaults;
  if (kind == Kind::text &&
      (defaults.n > 1 || defaults.logprobs || defaults.return_token_ids == true)) {
    refuse(
        "a line of text has no room for --n, --logprobs or --return-token-ids; name a .jsonl "
        "output");
  }
  return {.kind = kind, .defaults = defaults, .output_key = spec.output_key};
}

// Where the input uses the names that answers and errors would go under.
class FieldWatch {
 public:
  explicit FieldWatch(std::string output_key) : output_key_(std::move(output_key)) {}

  void see(const ParsedRow& row) {
    for (const std::string& field : row.unread_fields) {
      if (field == output_key_ || field == "error" || field == spare_error_key_) {
        first_lines_.try_emplace(field, row.source.line);
      }
      if (names_.size() < most_names) names_.insert(field.substr(0, longest_name));
    }
  }

  // Errors keep their usual name unless the input has it and the user chose the answers' name.
  std::string error_key() const {
    return first_lines_.contains("error") && output_key_ != "output" ? spare_error_key_ : "error";
  }

  void refuse_clashes(const Input& input) const {
    for (const std::string& key : {output_key_, error_key()}) {
      if (!first_lines_.contains(key)) continue;
      refuse(
          "line {} of {} has a field \"{}\", which the job would overwrite; give the answers "
          "another name with --output-key",
          first_lines_.at(key), input.name(), key);
    }
  }

  std::vector<std::string> names() const { return {names_.begin(), names_.end()}; }

 private:
  static constexpr std::size_t most_names = 12;
  static constexpr std::size_t longest_name = 40;
  std::string output_key_;
  std::string spare_error_key_ = output_key_ + "_error";
  std::map<std::string, std::int64_t> first_lines_;
  std::set<std::string> names_;
};

}  // namespace

InputSurvey survey_input(const Input& input, const JobSpec& spec) {
  InputSurvey survey{.format = format_from_names(input, spec)};
  FieldWatch fields(spec.output_key);
  EvenSample typical;
  HeaviestSample prompts;
  HeaviestSample answers;
  bool shape_known = false;
  Bytes longest_line = 0;

  for (Input::Reader reader(input); auto source = reader.next();) {
    ++survey.rows;
    survey.hash += source->hash();
    const ParsedRow row = survey.format.parse(std::move(*source));
    if (!shape_known && row.shape == ParsedRow::Shape::openai && !spec.openai_only) {
      survey.format.kind = Kind::mostly_openai;
    }
    shape_known |= row.shape != ParsedRow::Shape::error_only;
    fields.see(row);
    for (const Request& request : row.requests) {
      longest_line = std::max(longest_line, std::ssize(row.source.text));
      typical.offer(request);
      prompts.offer(request, std::ssize(row.source.text));
      answers.offer(request, answer_weight(request));
    }
  }

  fields.refuse_clashes(input);
  survey.format.error_key = fields.error_key();
  survey.sample = {
      .typical = typical.take(), .longest_line = longest_line, .unread_fields = fields.names()};
  prompts.append_to(survey.sample.largest);
  answers.append_to(survey.sample.largest);
  return survey;
}

}  // namespace spillway

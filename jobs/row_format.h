#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/openai_format.h"
#include "coordinator/requests/request_limits.h"
#include "jobs/input.h"
#include "jobs/job.h"

namespace spillway {

struct ParsedRow {
  // What its line of output looks like.
  enum class Shape {
    text,
    text_as_object,  // {"prompt": the line, ...}
    object,          // the input object with one more field
    error_only,
    openai,
  };

  Row source;
  Shape shape = Shape::text;
  std::vector<Request> requests;  // none for a blank line, several for a list of OpenAI prompts
  std::optional<RequestError> error;
  std::vector<std::string> unread_fields;

  std::string custom_id = "null";  // as JSON
  OpenAiEndpoint endpoint = OpenAiEndpoint::completions;
};

// Turns a job's rows into requests, and their answers into lines.
struct RowFormat {
  enum class Kind {
    text,
    text_to_json,
    json,
    mostly_openai,  // as `json`, but a row that is neither kind fails in OpenAI's shape
    openai,
  };

  Kind kind = Kind::text;
  Request defaults;
  std::string output_key = "output";
  std::string error_key = "error";
  RequestMemory memory{std::numeric_limits<Bytes>::max()};  // a longer line is not parsed
  std::string only_url;                                     // empty if OpenAI's lines may have any
  std::string model;                                        // for OpenAI's bodies
  std::int64_t created = 0;                                 // likewise
  std::uint64_t id_salt = 0;  // makes OpenAI's ids differ between jobs with the same rows

  // A bad row comes back with `error` set.
  ParsedRow parse(Row source) const;

  // `answers` go with `row.requests`, and are not read if the row has an error.
  FinishedRow finish(const ParsedRow& row, std::span<const Answer> answers) const;
};

}  // namespace spillway

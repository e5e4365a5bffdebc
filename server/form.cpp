#include "server/form.h"

#include <curl/curl.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <memory>

#include "base/error.h"

namespace spillway {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::size_t max_part_head = 8 * kib;
constexpr int max_parts = 4096;

// Removes and returns what comes before the first `separator`, and drops that too.
std::string_view cut(std::string_view& text, std::string_view separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), first.size() + separator.size()));
  return first;
}

std::string percent_decoded(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace(spaced, '+', ' ');
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> decoded(
      curl_easy_unescape(nullptr, spaced.c_str(), static_cast<int>(spaced.size()), &size),
      curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<std::size_t>(size)};
}

// Of a header such as `form-data; name="file"; filename="a;b.jsonl"`.
std::optional<std::string> parameter(std::string_view header, std::string_view name) {
  cut(header, ";");
  while (!header.empty()) {
    header.remove_prefix(std::min(header.size(), header.find_first_not_of(" \t;")));
    const std::string_view key = cut(header, "=");
    const bool quoted = header.starts_with('"');
    if (quoted) header.remove_prefix(1);
    const std::string_view value = cut(header, quoted ? "\"" : ";");
    if (boost::iequals(key, name)) return std::string(value);
  }
  return std::nullopt;
}

FormPart parse_part_head(std::string_view head, int index) {
  while (!head.empty()) {
    std::string_view line = cut(head, "\r\n");
    if (!boost::iequals(cut(line, ":"), "content-disposition")) continue;
    if (auto name = parameter(line, "name")) {
      return {index, std::move(*name), parameter(line, "filename")};
    }
  }
  refuse("a part of the form has no name");
}

bool is_multipart(std::string_view content_type) {
  return boost::iequals(cut(content_type, ";"), "multipart/form-data");
}

}  // namespace

Form parse_urlencoded(std::string_view text) {
  Form form;
  while (!text.empty()) {
    std::string_view pair = cut(text, "&");
    if (pair.empty()) continue;
    if (form.size() == max_parts) refuse("the form has over {} fields", max_parts);
    std::string name = percent_decoded(cut(pair, "="));
    form.emplace(std::move(name), percent_decoded(pair));
  }
  return form;
}

Form parse_form(const HttpRequest& request) {
  const std::string_view content_type = request.header("content-type");
  if (!is_multipart(content_type)) return parse_urlencoded(request.body);
  Form form;
  Form::iterator field;
  MultipartReader reader(content_type, [&](const FormPart& part, std::string_view chunk) {
    if (part.index == std::ssize(form)) field = form.emplace(part.name, "");
    field->second += chunk;
  });
  reader.feed(request.body);
  reader.finish();
  return form;
}

MultipartReader::MultipartReader(std::string_view content_type, Sink sink)
    : sink_(std::move(sink)) {
  constexpr std::size_t longest_boundary = 70;  // RFC 2046
  const std::string boundary = parameter(content_type, "boundary").value_or("");
  if (!is_multipart(content_type) || boundary.empty() || boundary.size() > longest_boundary) {
    refuse("the body must be multipart/form-data, with a boundary");
  }
  delimiter_ = "\r\n--" + boundary;
}

void MultipartReader::feed(std::string_view bytes) {
  unread_ += bytes;
  std::string_view rest = unread_;
  while (place_ != Place::end &&
         (place_ == Place::content ? read_content(rest) : read_part_head(rest))) {
  }
  unread_ = place_ == Place::end ? std::string() : std::string(rest);
}

void MultipartReader::finish() const {
  if (place_ != Place::end) refuse("the form ends before its closing boundary");
}

bool MultipartReader::read_content(std::string_view& rest) {
  const std::size_t end = rest.find(delimiter_);
  // The last bytes may be the start of a delimiter.
  const std::size_t sure =
      end != npos ? end : rest.size() - std::min(rest.size(), delimiter_.size());
  if (part_) sink_(*part_, rest.substr(0, sure));
  rest.remove_prefix(sure);
  if (end == npos) return false;
  rest.remove_prefix(delimiter_.size());
  place_ = Place::part_head;
  return true;
}

bool MultipartReader::read_part_head(std::string_view& rest) {
  if (rest.starts_with("--")) {
    place_ = Place::end;
    return true;
  }
  const std::size_t end = rest.find("\r\n\r\n");
  if (std::min(end, rest.size()) > max_part_head) {
    refuse("a part of the form has over {} bytes of headers", max_part_head);
  }
  if (end == npos) return false;
  const int index = part_ ? part_->index + 1 : 0;
  if (index == max_parts) refuse("the form has over {} fields", max_parts);
  part_ = parse_part_head(cut(rest, "\r\n\r\n"), index);
  place_ = Place::content;
  return true;
}

}  // namespace spillway

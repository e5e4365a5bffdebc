// OpenAI's files and batches.
#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/size.h"
#include "coordinator/http/batch_queue.h"
#include "coordinator/http/fields.h"
#include "coordinator/http/form.h"
#include "coordinator/http/ids.h"
#include "coordinator/http/openai_format.h"
#include "coordinator/http/routes.h"

namespace spillway {
namespace {

constexpr Bytes form_overhead = 64 * kib;
constexpr std::size_t max_purpose_bytes = 64;
constexpr std::size_t max_metadata_bytes = 16 * kib;

// One POST to /v1/files, written to disk as it arrives.
class FileUpload {
 public:
  FileUpload(FileStore& files, const HttpRequest& head)
      : files_(files),
        reader_(head.header("content-type"),
                [this](const FormPart& part, std::string_view piece) { take(part, piece); }) {}

  void feed(std::string_view bytes) { reader_.feed(bytes); }

  Json finish() {
    reader_.finish();
    if (!draft_) refuse("`file` is missing");
    if (purpose_ != "batch") refuse("`purpose` must be `batch`");
    return draft_->keep(file_.filename.value_or("upload.jsonl"), purpose_);
  }

 private:
  void take(const FormPart& part, std::string_view piece) {
    if (part.name == "purpose") {
      purpose_ += piece.substr(0, max_purpose_bytes - purpose_.size());
      return;
    }
    if (part.name != "file") refuse("`{}` is not supported", part.name);
    files_.require_room(std::ssize(piece));
    if (!draft_) {
      draft_.emplace(files_, "file-" + new_id());
      file_ = part;
    }
    if (part.index != file_.index) refuse("the form holds more than one `file`");
    if (draft_->size() + std::ssize(piece) > files_.limits().upload_bytes) {
      throw HttpError(413, "the file is over " + format_size(files_.limits().upload_bytes));
    }
    draft_->append(piece);
  }

  FileStore& files_;
  MultipartReader reader_;
  std::optional<FileStore::Draft> draft_;
  FormPart file_;
  std::string purpose_;
};

Upload start_upload(FileStore& files, const HttpRequest& head) {
  const auto upload = std::make_shared<FileUpload>(files, head);
  return {.limit = files.limits().upload_bytes + form_overhead,
          .consume = [upload](std::string_view piece) { upload->feed(piece); },
          .handle = [upload](const Call& call) { call.reply(upload->finish()); }};
}

// One page of `objects`, which come oldest first, by the query's order, after, purpose and limit.
Json page_of(Json objects, const HttpRequest& request, std::size_t limit) {
  const Form query = parse_urlencoded(request.query);
  const auto parameter = [&](std::string_view name) {
    const auto found = query.find(name);
    return found == query.end() ? std::string() : found->second;
  };
  if (const std::string text = parameter("limit"); !text.empty()) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), limit);
    if (error != std::errc() || *end != '\0' || limit == 0) refuse("`limit` must be 1 or more");
  }
  const bool ascending = parameter("order") == "asc";
  if (!ascending) std::reverse(objects.begin(), objects.end());
  const std::string after = parameter("after");
  const std::string purpose = parameter("purpose");

  Json page = {{"object", "list"},
               {"data", Json::array()},
               {"first_id", nullptr},
               {"last_id", nullptr},
               {"has_more", false}};
  for (Json& object : objects) {
    const std::string id = object.at("id");
    // Ids sort by age, so a cursor works even after its object is deleted.
    if (!after.empty() && (ascending ? id <= after : id >= after)) continue;
    if (!purpose.empty() && object.value("purpose", purpose) != purpose) continue;
    page["has_more"] = page["data"].size() == limit;
    if (page["has_more"]) break;
    if (page["data"].empty()) page["first_id"] = id;
    page["last_id"] = id;
    page["data"].push_back(std::move(object));
  }
  return page;
}

Json batch_request(const Json& json, const Served& served, const FileStore& files) {
  Fields body(json, "the body");
  const Json* metadata = body.take("metadata");
  Json request = {{"endpoint", body.required_text("endpoint")},
                  {"input_file_id", body.required_text("input_file_id")},
                  {"completion_window", "24h"},
                  {"metadata", metadata ? *metadata : Json()},
                  {"model", served.model.name}};
  body.ignore({"completion_window"});  // batches never expire
  body.refuse_others();
  if (metadata && (!metadata->is_object() || json_text(*metadata).size() > max_metadata_bytes)) {
    refuse("`metadata` must be an object of at most {} bytes", max_metadata_bytes);
  }
  openai_endpoint(request["endpoint"].get<std::string>());
  if (files.catalog().get(request["input_file_id"].get<std::string>()).at("purpose") != "batch") {
    refuse("`input_file_id` must name a file whose purpose is `batch`");
  }
  return request;
}

}  // namespace

void add_batch_routes(Routes& routes, const Service& service, FileStore& files,
                      BatchQueue& batches) {
  const auto add = [&](const char* method, const char* path, Handler handle) {
    routes.push_back({method, path, std::move(handle), {}, openai_error_reply});
  };
  routes.push_back({.method = "POST",
                    .path = "/v1/files",
                    .upload = [&](const HttpRequest& head) { return start_upload(files, head); },
                    .describe = openai_error_reply});
  add("GET", "/v1/files", [&](const Call& call) {
    call.reply(page_of(files.catalog().all(), call.request, files.limits().files));
  });
  add("GET", "/v1/files/{id}/content", [&](const Call& call) {
    call.exchange->reply({.content_type = "application/octet-stream",
                          .file = std::make_shared<File>(files.contents(call.id), O_RDONLY)});
  });
  add("GET", "/v1/files/{id}", [&](const Call& call) { call.reply(files.catalog().get(call.id)); });
  add("DELETE", "/v1/files/{id}", [&](const Call& call) {
    if (batches.reads(call.id)) refuse("an unfinished batch reads this file; cancel it first");
    files.remove(call.id);
    call.reply({{"id", call.id}, {"object", "file"}, {"deleted", true}});
  });

  add("POST", "/v1/batches", [&](const Call& call) {
    call.reply(batches.create(batch_request(call.json(), service.served(), files)));
  });
  add("GET", "/v1/batches",
      [&](const Call& call) { call.reply(page_of(batches.all(), call.request, 20)); });
  add("GET", "/v1/batches/{id}", [&](const Call& call) { call.reply(batches.get(call.id)); });
  add("POST", "/v1/batches/{id}/cancel",
      [&](const Call& call) { call.reply(batches.cancel(call.id)); });
}

}  // namespace spillway

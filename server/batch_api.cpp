#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <nlohmann/json.hpp>

#include "api/fields.h"
#include "api/openai_format.h"
#include "base/error.h"
#include "base/size.h"
#include "server/batch_queue.h"
#include "server/form.h"
#include "server/ids.h"
#include "server/routes.h"

namespace spillway {
namespace {

constexpr Bytes form_overhead = 64 * kib;
constexpr std::size_t max_form_field_bytes = 64;
constexpr std::size_t max_filename_bytes = 1024;
constexpr std::size_t max_metadata_bytes = 16 * kib;

constexpr std::int64_t max_lifetime_seconds = 30 * 24 * 3600;

// OpenAI's {"anchor": "created_at", "seconds": N}, in the field `name`.
std::int64_t lifetime_of(const Json& policy, std::string_view name) {
  const Json& seconds = field(policy, "seconds");
  if (policy.size() != 2 || field(policy, "anchor") != "created_at" ||
      !seconds.is_number_integer() || seconds < 1 || seconds > max_lifetime_seconds) {
    refuse("`{}` must have the `anchor` `created_at`, and `seconds` from 1 to {}", name,
           max_lifetime_seconds);
  }
  return seconds;
}

// One POST to /v1/files, written to disk as it arrives.
class FileUpload {
 public:
  FileUpload(FileStore& files, const HttpRequest& head)
      : files_(files),
        reader_(head.header("content-type"),
                [this](const FormPart& part, std::string_view chunk) { take(part, chunk); }) {}

  void feed(std::string_view bytes) { reader_.feed(bytes); }

  Json finish() {
    reader_.finish();
    if (!pending_) refuse("`file` is missing");
    if (purpose_ != "batch") refuse("`purpose` must be `batch`");
    const std::string filename = file_.filename.value_or("upload.jsonl");
    if (filename.size() > max_filename_bytes) {
      refuse("the file's name is over {} bytes", max_filename_bytes);
    }
    if (anchor_.empty() && seconds_.empty()) return pending_->keep(filename, purpose_);
    const Json policy = {{"anchor", anchor_}, {"seconds", Json::parse(seconds_, nullptr, false)}};
    return pending_->keep(filename, purpose_, lifetime_of(policy, "expires_after"));
  }

 private:
  void take(const FormPart& part, std::string_view chunk) {
    std::string* text = part.name == "purpose"                  ? &purpose_
                        : part.name == "expires_after[anchor]"  ? &anchor_
                        : part.name == "expires_after[seconds]" ? &seconds_
                                                                : nullptr;
    if (text) {
      *text += chunk.substr(0, max_form_field_bytes - text->size());
      return;
    }
    if (part.name != "file") refuse("`{}` is not supported", part.name);
    files_.require_room(std::ssize(chunk));
    if (!pending_) {
      pending_.emplace(files_, "file-" + new_id());
      file_ = part;
    }
    if (part.index != file_.index) refuse("the form holds more than one `file`");
    if (pending_->size() + std::ssize(chunk) > files_.limits().upload_bytes) {
      throw HttpError(413, "the file is over " + format_size(files_.limits().upload_bytes));
    }
    pending_->append(chunk);
  }

  FileStore& files_;
  MultipartReader reader_;
  std::optional<FileStore::PendingFile> pending_;
  FormPart file_;
  std::string purpose_;
  std::string anchor_;
  std::string seconds_;
};

Upload start_upload(FileStore& files, const HttpRequest& head) {
  const auto upload = std::make_shared<FileUpload>(files, head);
  return {.limit = files.limits().upload_bytes + form_overhead,
          .consume = [upload](std::string_view chunk) { upload->feed(chunk); },
          .handle = [upload](const Call& call) { call.reply(upload->finish()); }};
}

// One page of what `select` lists, by the query's order, after, purpose and limit.
Json page_of(const std::function<Json(const Selection&)>& select, const HttpRequest& request,
             std::size_t limit) {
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
  const std::string after = parameter("after");
  const std::string purpose = parameter("purpose");
  const auto wanted = [&](const Json& object) {
    const auto& id = object.at("id").get_ref<const std::string&>();
    // Ids sort by age, so a cursor works even after its object is deleted.
    return (after.empty() || (ascending ? id > after : id < after)) &&
           (purpose.empty() || object.value("purpose", purpose) == purpose);
  };

  Json objects = select({wanted, std::max(limit, limit + 1), ascending});
  const bool has_more = objects.size() > limit;
  if (has_more) objects.erase(limit);
  Json page = {{"object", "list"},
               {"first_id", objects.empty() ? Json() : objects.front().at("id")},
               {"last_id", objects.empty() ? Json() : objects.back().at("id")},
               {"has_more", has_more}};
  page["data"] = std::move(objects);
  return page;
}

Json batch_request(const Json& json, const Served& served) {
  Fields body(json, "the body");
  const Json* metadata = body.take("metadata");
  Json request = {{"endpoint", body.required_text("endpoint")},
                  {"input_file_id", body.required_text("input_file_id")},
                  {"completion_window", "24h"},
                  {"metadata", metadata ? *metadata : Json()},
                  {"model", served.model.name}};
  body.ignore({"completion_window"});  // batches never expire
  if (const Json* policy = body.take("output_expires_after")) {
    lifetime_of(*policy, "output_expires_after");
    request["output_expires_after"] = *policy;
  }
  body.refuse_others();
  if (metadata && (!metadata->is_object() || json_text(*metadata).size() > max_metadata_bytes)) {
    refuse("`metadata` must be an object of at most {} bytes", max_metadata_bytes);
  }
  openai_endpoint(request["endpoint"].get<std::string>());
  return request;
}

}  // namespace

void add_batch_routes(Routes& routes, const Service& service, FileStore& files,
                      BatchQueue& batches) {
  const auto add = [&](const char* method, const char* path, Handler handle) {
    routes.push_back({.method = method,
                      .path = path,
                      .handle = std::move(handle),
                      .describe = openai_error_reply,
                      .uses_storage = true});
  };
  routes.push_back({.method = "POST",
                    .path = "/v1/files",
                    .upload = [&](const HttpRequest& head) { return start_upload(files, head); },
                    .describe = openai_error_reply,
                    .uses_storage = true});
  add("GET", "/v1/files", [&](const Call& call) {
    call.reply(page_of(std::bind_front(&Catalog::select, &files.catalog()), call.request,
                       files.limits().files));
  });
  add("GET", "/v1/files/{id}/content", [&](const Call& call) {
    call.exchange->reply({.content_type = "application/octet-stream",
                          .file = std::make_shared<File>(files.contents(call.id), O_RDONLY)});
  });
  add("GET", "/v1/files/{id}", [&](const Call& call) { call.reply(files.catalog().get(call.id)); });
  add("DELETE", "/v1/files/{id}", [&](const Call& call) {
    batches.remove_file(call.id);
    call.reply({{"id", call.id}, {"object", "file"}, {"deleted", true}});
  });

  add("POST", "/v1/batches", [&](const Call& call) {
    call.reply(batches.create(batch_request(call.json(), service.served())));
  });
  add("GET", "/v1/batches", [&](const Call& call) {
    call.reply(page_of(std::bind_front(&BatchQueue::list, &batches), call.request, 20));
  });
  add("GET", "/v1/batches/{id}", [&](const Call& call) { call.reply(batches.get(call.id)); });
  add("POST", "/v1/batches/{id}/cancel",
      [&](const Call& call) { call.reply(batches.cancel(call.id)); });
}

}  // namespace spillway

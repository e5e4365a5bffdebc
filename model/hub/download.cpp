#include "model/hub/download.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <thread>

#include "base/disk.h"
#include "base/error.h"
#include "model/hub/draft.h"
#include "model/progress.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using Reply = HubClient::Reply;

constexpr int max_attempts = 5;
constexpr std::size_t sha256_digits = 64;

[[noreturn]] void give_up(const HubClient& client, const RemoteFile& remote, const Reply& reply) {
  const bool denied = reply.status == 401 || reply.status == 403;
  refuse(
      "cannot download {} from {}: {}; {}", remote.name, client.endpoint(), reply.failure,
      denied ? "if the model is gated, accept its terms and set HF_TOKEN" : "run again to resume");
}

}  // namespace

Reply persist(const std::function<Reply()>& request, const Bytes& done) {
  Bytes furthest = done;
  for (int attempt = 1;; ++attempt) {
    Reply reply = request();
    if (done > furthest) attempt = 0;
    furthest = std::max(furthest, done);
    if (reply.failure.empty() || !reply.may_pass() || attempt == max_attempts) return reply;
    std::this_thread::sleep_for(std::chrono::milliseconds(100 << attempt));
  }
}

RemoteFile look_up_file(HubClient& client, std::string name, std::string path) {
  RemoteFile remote{std::move(name), std::move(path)};
  Reply reply = persist([&] { return client.head(remote.path); });
  if (!reply.failure.empty()) give_up(client, remote, reply);

  // The plain headers of a large file describe its Git LFS pointer.
  const auto header = [&](const char* linked, const char* plain) {
    return reply.headers[reply.headers.contains(linked) ? linked : plain];
  };
  remote.etag = header("x-linked-etag", "etag");
  if (remote.etag.starts_with("W/")) remote.etag.erase(0, 2);
  std::erase(remote.etag, '"');
  const std::string size = header("x-linked-size", "content-length");
  const auto parsed = std::from_chars(size.data(), size.data() + size.size(), remote.size);
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; };
  if (remote.etag.empty() || !std::ranges::all_of(remote.etag, is_plain) ||
      parsed.ec != std::errc() || remote.size < 0) {
    refuse("{} gave no valid ETag and size for {}", client.endpoint(), remote.name);
  }
  remote.etag_is_sha256 =
      reply.headers.contains("x-linked-etag") && remote.etag.size() == sha256_digits;
  return remote;
}

void download_file(HubClient& client, const RemoteFile& remote, const fs::path& target) {
  DownloadDraft draft(target, remote.size);
  Bytes done = draft.size();
  require_free_space(target.parent_path(), remote.size - done);

  Progress progress("downloading " + remote.name, remote.size, done);
  const auto store = [&](Bytes offset, std::string_view bytes) {
    if (offset + std::ssize(bytes) > remote.size) {
      draft.discard();
      refuse("{} sent more of {} than it announced", client.endpoint(), remote.name);
    }
    if (offset < draft.size()) draft.clear();  // the server starts again from 0
    draft.append(bytes);
    done = draft.size();
    progress.show(done);
  };
  const auto fetch_rest = [&] {
    if (done == remote.size) return Reply{};
    Reply reply = client.get(remote.path, done, store);
    if (reply.failure.empty() && done < remote.size) reply.failure = "the file ended early";
    return reply;
  };
  if (const Reply reply = persist(fetch_rest, done); !reply.failure.empty()) {
    give_up(client, remote, reply);
  }
  if (remote.etag_is_sha256 && draft.sha256() != remote.etag) {
    draft.discard();
    refuse("{} is damaged: its SHA-256 is not the one that {} gives; run again to fetch it afresh",
           remote.name, client.endpoint());
  }
  draft.publish();
}

}  // namespace spillway

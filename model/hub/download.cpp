#include "model/hub/download.h"

#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <optional>
#include <thread>

#include "base/disk.h"
#include "base/error.h"
#include "base/log.h"
#include "base/path_lock.h"
#include "model/hub/partial_download.h"
#include "model/progress.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using Reply = HubClient::Reply;

using namespace std::chrono_literals;

constexpr int max_retries = 5;
constexpr std::chrono::seconds max_backoff = 8s;
constexpr std::chrono::seconds max_retry_after = 1h;
// The Hub's storage sends no response above 50 GB, so a larger file is asked for in ranges.
constexpr Bytes max_response_size = 50'000'000'000;
constexpr Bytes range_size = 8 * gib;
constexpr std::size_t sha256_digits = 64;

[[noreturn]] void give_up(const HubClient& client, const RemoteFile& remote, const Reply& reply) {
  refuse("cannot download {} from {}: {}; {}", remote.name, client.endpoint(), reply.failure,
         reply.is_denied() ? "if the model is gated, accept its terms and set HF_TOKEN"
                           : "run again to resume");
}

// False if `target` has appeared meanwhile.
bool wait_for_turn(std::optional<PathLock>& turn, const fs::path& path, const fs::path& target) {
  constexpr std::string_view busy = "another process is downloading this file";
  constexpr int polls_between_claims = 50;
  for (int polls = 0; !fs::exists(target); std::this_thread::sleep_for(200ms)) {
    if (polls++ % polls_between_claims != 0) continue;
    try {
      turn.emplace(path, busy);
      return !fs::exists(target);
    } catch (const Refusal& refusal) {
      if (!std::string_view(refusal.what()).starts_with(busy)) throw;
    }
  }
  return false;
}

}  // namespace

Reply persist(const std::function<Reply()>& request, const Bytes& done,
              const std::function<bool(const Reply&)>& is_worth_retrying) {
  Bytes furthest = done;
  for (int retries = 0;;) {
    Reply reply = request();
    if (reply.failure.empty() || !reply.may_pass()) return reply;
    if (done > furthest) {
      furthest = done;
      retries = 0;
      continue;
    }
    if (reply.retry_after > max_retry_after) {
      reply.failure += fmt::format(", and asks for a wait of {} s", reply.retry_after.count());
      return reply;
    }
    if (retries == max_retries || (is_worth_retrying && !is_worth_retrying(reply))) return reply;
    const auto backoff = std::min(std::chrono::seconds(1 << retries++), max_backoff);
    // The server rounds its wait to whole seconds.
    const auto wait = reply.retry_after > 0s ? reply.retry_after + 1s : backoff;
    note("the Hub gave: {}; trying again in {} s", reply.failure, wait.count());
    std::this_thread::sleep_for(wait);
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

void download_file(HubClient& client, const RemoteFile& remote, const fs::path& target,
                   const fs::path& locks) {
  // huggingface_hub heeds only this lock, which some shared file systems grant to every caller.
  const File guard(locks / (remote.etag + ".lock"), O_RDWR | O_CREAT);
  lock(guard);
  std::optional<PathLock> turn;
  if (!wait_for_turn(turn, locks / (remote.etag + ".owner"), target)) return;

  PartialDownload partial(target, remote.size);
  Bytes done = partial.size();
  require_free_space(target.parent_path(), remote.size - done);

  Progress progress("downloading " + remote.name, remote.size, done);
  const auto store = [&](Bytes offset, std::string_view bytes) {
    if (offset + std::ssize(bytes) > remote.size) {
      partial.discard();
      refuse("{} sent more of {} than it announced", client.endpoint(), remote.name);
    }
    if (offset < partial.size()) partial.clear();  // the server starts again from 0
    partial.append(bytes);
    done = partial.size();
    progress.show(done);
  };
  const auto fetch_rest = [&] {
    Reply reply;
    while (reply.failure.empty() && done < remote.size) {
      const bool in_ranges = remote.size > max_response_size;
      const Bytes end = in_ranges ? std::min(done + range_size, remote.size) : remote.size;
      reply = client.get(remote.path, {done, in_ranges ? end - done : 0}, store);
      if (reply.failure.empty() && done < end) reply.failure = "the file ended early";
    }
    return reply;
  };
  if (const Reply reply = persist(fetch_rest, done); !reply.failure.empty()) {
    give_up(client, remote, reply);
  }
  if (remote.etag_is_sha256 && partial.sha256() != remote.etag) {
    partial.discard();
    refuse("{} is damaged: its SHA-256 is not the one that {} gives; run again to fetch it afresh",
           remote.name, client.endpoint());
  }
  turn->check();
  partial.publish();
}

}  // namespace spillway

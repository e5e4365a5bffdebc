#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "model/hub/client.h"

namespace spillway {

struct RemoteFile {
  std::string name;  // for people
  std::string path;  // below the endpoint
  std::string etag;  // safe as a file name
  Bytes size = 0;
  bool etag_is_sha256 = false;  // of the contents, as for every large file on the Hub
};

// Repeats a request that fails with a transient error, unless `is_worth_retrying` says no. It waits
// as huggingface_hub does. Attempts that raise `done` are not counted.
HubClient::Reply persist(
    const std::function<HubClient::Reply()>& request, const Bytes& done = 0,
    const std::function<bool(const HubClient::Reply&)>& is_worth_retrying = {});

RemoteFile look_up_file(HubClient& client, std::string name, std::string path);

// `target` appears only when it is whole and has the right SHA-256, if there is one. A download
// that was cut off, now or in an earlier run, goes on from where it stopped. Processes
// that share the folder of `locks` leave the download to one of them.
void download_file(HubClient& client, const RemoteFile& remote, const std::filesystem::path& target,
                   const std::filesystem::path& locks);

}  // namespace spillway

#include "server/state_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// What the user keeps in `state_dir` is left alone, and so are its permissions unless it is empty.
fs::path make_private_folder(const fs::path& state_dir) {
  fs::path folder = state_dir / "spillway-state";
  std::error_code error;
  fs::create_directories(state_dir, error);
  if (!error && fs::is_empty(state_dir, error)) ::chmod(state_dir.c_str(), S_IRWXU);
  if (!error && fs::create_directory(folder, error)) sync_folder(state_dir);
  if (error) refuse("cannot create {}: {}; choose a --state-dir", folder.string(), error.message());

  struct stat status{};
  if (::lstat(folder.c_str(), &status) != 0 || status.st_uid != ::geteuid()) {
    refuse("{} belongs to another user; choose another --state-dir", folder.string());
  }
  fs::permissions(folder, fs::perms::owner_all);
  return folder;
}

fs::path user_state_folder() {
  fs::path folder = user_folder("XDG_STATE_HOME", ".local/state");
  if (folder.empty()) refuse("neither XDG_STATE_HOME nor HOME is set; choose a --state-dir");
  return folder;
}

}  // namespace

StateFolder::StateFolder(const fs::path& state_dir)
    : path_(make_private_folder(state_dir)),
      lock_(path_ / "owner", fmt::format("another server is using {}; choose another --state-dir",
                                         state_dir.string())) {}

fs::path StateFolder::default_for(const std::string& model, int port) {
  constexpr std::size_t longest_name = 200;
  std::string name = fs::exists(model) ? fs::canonical(model).relative_path().string() : model;
  std::ranges::replace(name, '/', '-');
  name.erase(0, name.size() - std::min(name.size(), longest_name));
  return user_state_folder() / "spillway" / fmt::format("{}-{}", name, port);
}

}  // namespace spillway

#include "worker/weights/offload_folder.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

#include "base/environment.h"
#include "base/error.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

bool is_local_disk(const fs::path& folder) {
  constexpr unsigned fuse = 0x65735546;  // in linux/magic.h only since 5.17
  constexpr unsigned lustre = 0x0BD00BD0;
  constexpr unsigned gpfs = 0x47504653;
  constexpr unsigned beegfs = 0x19830326;
  constexpr unsigned elsewhere[] = {TMPFS_MAGIC,
                                    RAMFS_MAGIC,
                                    NFS_SUPER_MAGIC,
                                    CIFS_SUPER_MAGIC,
                                    SMB2_SUPER_MAGIC,
                                    CEPH_SUPER_MAGIC,
                                    fuse,
                                    AFS_SUPER_MAGIC,
                                    lustre,
                                    gpfs,
                                    beegfs};
  struct statfs status{};
  return ::statfs(folder.c_str(), &status) == 0 &&
         std::ranges::count(elsewhere, static_cast<unsigned>(status.f_type)) == 0;
}

// Anybody may have made this name in a shared folder first, so its owner and mode are checked.
bool make_private(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  if (!is_local_disk(folder.parent_path())) return false;
  ::mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  return ::lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid() && ::chmod(folder.c_str(), S_IRWXU) == 0;
}

}  // namespace

fs::path choose_offload_folder(const fs::path& named) {
  if (!named.empty()) {
    std::error_code error;
    fs::create_directories(named, error);
    if (error) refuse("cannot use --offload-dir {}: {}", named.string(), error.message());
    return named;
  }
  std::vector<fs::path> candidates;
  if (!first_variable({"XDG_CACHE_HOME", "HOME"}).empty()) {
    candidates.push_back(user_cache_folder() / "spillway" / "offload");
  }
  for (const fs::path shared : {first_variable({"TMPDIR"}), "/var/tmp"s, "/tmp"s}) {
    if (!shared.empty()) candidates.push_back(shared / fmt::format("spillway-{}", ::geteuid()));
  }
  const auto chosen = std::ranges::find_if(candidates, make_private);
  return chosen == candidates.end() ? fs::path() : *chosen;
}

// Other runs add and remove files meanwhile, so whatever cannot be looked at counts as nothing.
std::vector<KeptCopies> list_kept_copies(const fs::path& offload_folder) {
  std::vector<KeptCopies> all;
  std::error_code error;
  for (const auto& folder : fs::directory_iterator(offload_folder, error)) {
    KeptCopies kept{fs::last_write_time(folder.path() / offload_marker, error), folder.path()};
    if (error) continue;
    for (const auto& file : fs::directory_iterator(folder, error)) {
      const auto size = static_cast<Bytes>(file.file_size(error));
      kept.bytes += error ? 0 : size;
    }
    all.push_back(kept);
  }
  std::ranges::sort(all, {}, &KeptCopies::last_used);
  return all;
}

Bytes total_bytes(std::span<const KeptCopies> all) {
  Bytes total = 0;
  for (const KeptCopies& kept : all) total += kept.bytes;
  return total;
}

Bytes available_offload_bytes(const fs::path& offload_folder) {
  std::error_code error;
  const auto free = static_cast<Bytes>(fs::space(offload_folder, error).available);
  return error ? 0 : free + total_bytes(list_kept_copies(offload_folder));
}

}  // namespace spillway

#include "model/checkpoint/checkpoint.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "model/checkpoint/safetensors.h"
#include "model/checkpoint/torch_file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr Bytes max_index_size = 4 * mib;

// The parsers see a whole file, of which only the few pages that they touch are ever read.
class MappedFile {
 public:
  explicit MappedFile(const File& file)
      : size_(file.size()),
        start_(::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.descriptor(), 0)) {
    if (start_ == MAP_FAILED) refuse("cannot map it: {}", last_error());
    ::madvise(start_, size_, MADV_RANDOM);
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { ::munmap(start_, size_); }

  std::string_view bytes() const { return {static_cast<const char*>(start_), size_}; }

 private:
  std::size_t size_;
  void* start_;
};

std::vector<Entry> read_entries(const fs::path& path) {
  if (!fs::is_regular_file(path)) refuse("the file is missing");
  if (fs::is_empty(path)) refuse("the file is empty");
  const MappedFile file(File(path, O_RDONLY));
  if (is_lfs_pointer(file.bytes())) {
    refuse("it is a Git LFS pointer, not the weights; run `git lfs pull` in its folder");
  }
  return path.extension() == ".safetensors" ? parse_safetensors(file.bytes())
                                            : parse_torch_file(file.bytes());
}

// A name that is in several shards is taken from the one where the index lists it.
void add_file(Checkpoint& checkpoint, const fs::path& path,
              const std::vector<std::string>& listed) {
  try {
    for (Entry& entry : read_entries(path)) {
      const std::string name = entry.name;
      if (!checkpoint.entries.contains(name) || std::ranges::binary_search(listed, name)) {
        checkpoint.entries[name] = {std::move(entry), path};
      }
    }
  } catch (const Refusal& refusal) {
    checkpoint.problems.push_back(fmt::format("{}: {}", path.string(), refusal.what()));
    auto& names = checkpoint.unreadable_names;
    names.insert(names.end(), listed.begin(), listed.end());
  }
}

}  // namespace

bool is_companion_file(std::string_view name) {
  constexpr std::array<std::string_view, 12> names{"added_tokens.json",
                                                   "chat_template.jinja",
                                                   "chat_template.json",
                                                   "config.json",
                                                   "generation_config.json",
                                                   "merges.txt",
                                                   "special_tokens_map.json",
                                                   "target_vocab.json",
                                                   "tekken.json",
                                                   "tokenizer.json",
                                                   "tokenizer_config.json",
                                                   "vocab.json"};
  const bool is_sentencepiece = name.ends_with(".model") || name.ends_with(".spm");
  return std::ranges::count(names, name) > 0 ||
         (is_sentencepiece && name.find('/') == std::string_view::npos);
}

void refuse_adapter(const std::string& model) {
  refuse(
      "{} holds a PEFT adapter ({}), which Spillway does not apply; merge it into the weights with "
      "PEFT's merge_and_unload(), and save the result to a new folder",
      model, adapter_config_name);
}

bool stays_inside(const fs::path& name) {
  return name.has_filename() && name.is_relative() &&
         name.native().find('\0') == std::string::npos &&
         std::ranges::none_of(name, [](const fs::path& part) { return part == ".."; });
}

std::map<std::string, std::vector<std::string>> read_index(const fs::path& index) {
  if (File(index, O_RDONLY).size() > max_index_size) {
    refuse("{} is larger than {} MiB", index.string(), max_index_size / mib);
  }
  const Json contents = read_json(index);
  const auto weight_map = contents.find("weight_map");
  if (weight_map == contents.end() || !weight_map->is_object()) {
    refuse("{} has no weight_map", index.string());
  }
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [name, shard] : weight_map->items()) {
    if (!shard.is_string() || !stays_inside(shard.get<std::string>())) {
      refuse("{} puts {} in {}, which is not a file inside the model's folder", index.string(),
             name, shard.dump());
    }
    shards[shard.get<std::string>()].push_back(name);
  }
  for (auto& [shard, names] : shards) std::ranges::sort(names);
  return shards;
}

Checkpoint read_checkpoint(const fs::path& folder) {
  const auto* name = std::ranges::find_if(checkpoint_names, [&](std::string_view candidate) {
    return fs::exists(fs::symlink_status(folder / candidate));
  });
  if (name == checkpoint_names.end()) {
    refuse(
        "{} holds no weights: it has no model.safetensors or pytorch_model.bin, nor an index of "
        "their shards",
        folder.string());
  }
  Checkpoint checkpoint;
  if (is_index(*name)) {
    for (const auto& [shard, listed] : read_index(folder / *name)) {
      add_file(checkpoint, folder / shard, listed);
    }
  } else {
    add_file(checkpoint, folder / *name, {});
    if (!checkpoint.problems.empty()) throw Refusal(checkpoint.problems.front());
  }
  return checkpoint;
}

}  // namespace spillway

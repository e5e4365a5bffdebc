#include "runtime/same_model.h"

#include <algorithm>
#include <cereal/types/map.hpp>
#include <map>
#include <vector>

#include "base/error.h"
#include "model/hub.h"
#include "model/identity.h"
#include "runtime/sharing.h"

namespace spillway {
namespace {

// The lowest rank that sees the same weight files as each rank.
std::vector<Rank> choose_readers(Transport& transport, const Model& model) {
  const auto stamps =
      from_all_ranks(transport, transport.host(transport.rank()) + stamp_weight_files(model));
  std::vector<Rank> readers;
  readers.reserve(stamps.size());
  for (const std::string& stamp : stamps) {
    readers.push_back(static_cast<Rank>(std::ranges::find(stamps, stamp) - stamps.begin()));
  }
  return readers;
}

}  // namespace

void check_same_model(Transport& transport, const Model& model) {
  if (transport.size() == 1) return;
  const auto refuse_part = [&](std::string_view part) {
    refuse("{} holds a different model than {} has: they differ in {}", model.folder.string(),
           transport.name(0), part);
  };

  std::map<std::string, std::string> files;
  together(transport, [&] { files = digest_companion_files(model.folder); });
  const auto files_of_rank_0 = from_rank_0(transport, files);
  together(transport, [&] {
    // Only rank 0 needs the tokenizer, and a snapshot may lack files that its others make
    // redundant.
    for (const auto& [name, digest] : files) {
      const auto theirs = files_of_rank_0.find(name);
      if (theirs == files_of_rank_0.end() ? commit_of(model.folder).empty()
                                          : theirs->second != digest) {
        refuse_part(name);
      }
    }
  });

  const std::vector<Rank> readers = choose_readers(transport, model);
  if (std::ranges::max(readers) == 0) return;
  const Rank reader = readers[transport.rank()];
  std::string digest;
  together(transport, [&] {
    if (reader == transport.rank()) digest = digest_weights(model);
  });
  const auto digests = from_all_ranks(transport, digest);
  together(transport, [&] {
    if (digests[reader] != digests[0]) refuse_part("their weights");
  });
}

}  // namespace spillway

#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "model/model.h"

// What tells one model from another, between ranks and between the runs of a job. It depends on
// contents alone, so a copy of a checkpoint is the same model. Job state holds these digests, so
// their recipes must not change.
namespace spillway {

// A digest of each config, tokenizer and chat template file, by name.
std::map<std::string, std::string> digest_companion_files(const std::filesystem::path& folder);

// A digest of every byte of every weight. The checkpoint is read only if the user's cache folder
// has no digest for these very files; processes that share that folder wait for the first.
std::string digest_weights(const Model& model);

// Reads no weights. On one host, equal stamps mean the same files, unedited: they cover inodes and
// ctimes, which no program can restore. Another stamp need not mean other contents.
std::string stamp_weight_files(const Model& model);

// What `digest_weights` gave this process while the files had that stamp; or empty.
std::string remembered_digest(const std::string& stamp);

}  // namespace spillway

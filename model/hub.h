#pragma once

#include <filesystem>
#include <string>

namespace spillway {

enum class Fetch { config_only, everything };

// The folder of MODEL: the folder itself, or a Hub name's snapshot in the Hugging Face cache,
// downloaded if need be. A name may end in @REVISION. Processes that share a cache download each
// file once between them.
std::filesystem::path locate_model(const std::string& model, Fetch what = Fetch::everything);

}  // namespace spillway

#pragma once

#include <map>
#include <string_view>

namespace spillway {

// The members of a zip or zip64 archive, as views into it. Only its directory and its members'
// headers are touched. Refuses compressed members, which PyTorch never writes.
std::map<std::string_view, std::string_view> parse_zip(std::string_view archive);

}  // namespace spillway

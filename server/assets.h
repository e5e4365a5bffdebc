#pragma once

#include <string_view>

// The files of assets/, which the build puts into the program.
namespace spillway::assets {

extern const std::string_view page_html;
extern const std::string_view page_js;
extern const std::string_view openapi_json;
extern const std::string_view version;

}  // namespace spillway::assets

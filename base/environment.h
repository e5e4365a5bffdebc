#pragma once

#include <chrono>
#include <filesystem>
#include <initializer_list>
#include <string>

// A variable that is empty counts as unset: that is how a script passes on one that it lacks.
namespace spillway {

// The value of the first of these variables that is set; otherwise empty.
std::string first_variable(std::initializer_list<const char*> names);

// The folder that an XDG variable names, or else `usual` below $HOME. Empty if neither is set.
std::filesystem::path user_folder(const char* variable, const std::filesystem::path& usual);

// $XDG_CACHE_HOME or ~/.cache. Refuses if there is neither.
std::filesystem::path user_cache_folder();

// `usual` if it is unset. Refuses anything but a number from `minimum` to a million.
std::chrono::duration<double> seconds_variable(const char* name, double usual, double minimum);

}  // namespace spillway

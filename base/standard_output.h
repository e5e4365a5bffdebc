#pragma once

#include <filesystem>
#include <string_view>

// A rank's stdout goes through mpirun or srun, which exit with status 0 even if they cannot write
// it. So where the launcher's own stdout is reachable, these functions write or check that instead.
namespace spillway {

// Writes at once, and fails if it cannot.
void write_stdout(std::string_view text);

// False if a launcher that is out of reach, such as one on another host, could lose text unnoticed.
bool stdout_is_checked();

// A name for the file that the text ends up in.
std::filesystem::path stdout_path();

}  // namespace spillway

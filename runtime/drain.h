#pragma once

#include <string>

namespace spillway {

// From then on SIGUSR1 makes `drain_requested` true, and has no other effect on any rank.
void listen_for_drain();
// The same for one SIGTERM. A second ends the process.
void drain_on_sigterm();
bool drain_requested();

// While a model downloads or loads there is nothing to finish, so until `listen_for_drain` is
// called again, SIGUSR1 ends the process at once with the status of a drained run.
void exit_on_drain(bool announce);

// From then on SIGINT and SIGTERM, which is how mpirun passes on Ctrl-C, print `line` before they
// have their usual effect.
void print_on_interrupt(std::string line);
bool was_interrupted();

}  // namespace spillway

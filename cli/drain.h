#pragma once

namespace spillway {

// From then on SIGUSR1 makes `drain_requested` true, and has no other effect on any rank.
void listen_for_drain();
// The same for one SIGTERM. A second ends the process.
void drain_on_sigterm();
bool drain_requested();

}  // namespace spillway

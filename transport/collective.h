#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transport/transport.h"

// Collective operations on Channel::setup. All ranks call them in the same order.
namespace spillway {

// Every rank's text by rank, on rank 0; empty elsewhere.
std::vector<std::string> gather(Transport& transport, const std::string& text);

// Rank 0's text, on every rank.
std::string broadcast(Transport& transport, const std::string& text);

// Runs `work` on every rank. If it throws on any, this throws the same on all, naming the ranks
// and hosts where only some failed; a Refusal stays a Refusal.
void together(Transport& transport, const std::function<void()>& work);

// Runs `work` on rank 0 while the others wait. If it throws, this throws the same on all, naming
// no rank: the cause is the user's input, not a machine.
void on_rank_0(Transport& transport, const std::function<void()>& work);

}  // namespace spillway

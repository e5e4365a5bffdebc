#pragma once

#include <limits>
#include <optional>
#include <string>

namespace spillway {

struct Plan;
struct PreparedRequest;

// What a plan can hold for one request. Before there is a plan, anything.
struct Room {
  int step_tokens = std::numeric_limits<int>::max();
  int cache_slots = std::numeric_limits<int>::max();
};

// Any request may go to any pipeline.
Room least_room(const Plan& plan);

// What `planned` lacks of `needed`, as "need 100 tokens in the cache, and this plan holds 80".
std::optional<std::string> shortfall(Room needed, Room planned);

// Grows `room` until `request` can run in it to its length limit.
void make_room_for(const PreparedRequest& request, Room& room);

}  // namespace spillway

#include "coordinator/generation/room.h"

#include <fmt/format.h>

#include <algorithm>

#include "coordinator/generation/prepared_request.h"
#include "planner/plan.h"

namespace spillway {

Room least_room(const Plan& plan) {
  Room room;
  for (const Pipeline& pipeline : plan.pipelines) {
    room.step_tokens = std::min(room.step_tokens, pipeline.step_tokens);
    room.cache_slots = std::min(room.cache_slots, pipeline.cache_slots);
  }
  return room;
}

std::optional<std::string> shortfall(Room needed, Room planned) {
  for (const auto& [place, tokens] :
       {std::pair("the cache", &Room::cache_slots), std::pair("a step", &Room::step_tokens)}) {
    if (planned.*tokens >= needed.*tokens) continue;
    return fmt::format("need {} tokens in {}, and this plan holds {}", needed.*tokens, place,
                       planned.*tokens);
  }
  return std::nullopt;
}

void make_room_for(const PreparedRequest& request, Room& room) {
  for (const Part& part : request.parts) {
    const int source = static_cast<int>(part.source.size());
    const int answers = request.settings.beams * std::max(part.max_tokens - 1, 0);
    room.step_tokens = std::max(room.step_tokens, source + 1);
    room.cache_slots = std::max<int>(room.cache_slots, source + std::ssize(part.prefix) + answers);
  }
}

}  // namespace spillway

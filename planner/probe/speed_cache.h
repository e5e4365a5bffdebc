#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace spillway {

// Measurements, kept for a day in the user's cache folder so that only the first start waits for
// them. A cache that cannot be read or written only costs time.
class SpeedCache {
 public:
  using Numbers = std::vector<double>;

  // A cache that is to be `refreshed` finds nothing, and still keeps what it is given.
  explicit SpeedCache(bool refreshed = false);

  // `what` names all that the numbers depend on.
  std::optional<Numbers> find(const std::string& what, std::size_t count) const;
  void keep(const std::string& what, const Numbers& numbers) const;
  Numbers remember(const std::string& what, std::size_t count,
                   const std::function<Numbers()>& measure) const;

 private:
  bool refreshed_;
};

}  // namespace spillway

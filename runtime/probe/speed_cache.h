#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace spillway {

// Measurements, kept for a day in the user's cache folder so that only the first start waits for
// them. Those from a busy machine are not kept. A cache that cannot be read or written only costs
// time.
class SpeedCache {
 public:
  using Numbers = std::vector<double>;

  struct Measurement {
    Numbers numbers;
    bool busy = false;  // other programs were in the way

    void serialize(auto& archive) { archive(numbers, busy); }
  };

  // A cache that is to be `refreshed` finds nothing, and still keeps what it is given.
  explicit SpeedCache(bool refreshed = false);

  // `what` names all that the numbers depend on.
  std::optional<Numbers> find(const std::string& what, std::size_t count) const;
  void keep(const std::string& what, const Measurement& measurement) const;
  Measurement remember(const std::string& what, std::size_t count,
                       const std::function<Measurement()>& measure) const;

 private:
  bool refreshed_;
};

}  // namespace spillway

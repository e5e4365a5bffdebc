#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace spillway {

// Speed measurements, cached for a day in the user's cache folder so that only the first start
// waits. Those from a busy machine are not cached. Read and write errors only cost time.
class SpeedCache {
 public:
  using Numbers = std::vector<double>;

  struct Measurement {
    Numbers numbers;
    bool busy = false;  // other programs disturbed the measurement

    void serialize(auto& archive) { archive(numbers, busy); }
  };

  // With `refreshed`, `find` always misses, but new measurements are still stored.
  explicit SpeedCache(bool refreshed = false);

  // `what` is the key, and must name everything that the numbers depend on.
  std::optional<Numbers> find(const std::string& what, std::size_t count) const;
  void keep(const std::string& what, const Measurement& measurement) const;
  Measurement remember(const std::string& what, std::size_t count,
                       const std::function<Measurement()>& measure) const;

 private:
  bool refreshed_;
};

}  // namespace spillway

#pragma once

#include <algorithm>
#include <deque>
#include <utility>

namespace spillway {

// Caches the values of the last few keys. Every layer of a step attends with the same groups, so
// their tables are uploaded once.
template <typename Key, typename Value, std::size_t Kept = 4>
class Recent {
 public:
  Value& find(const Key& key, const auto& make) {
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found != entries_.end()) return found->second;
    if (entries_.size() == Kept) entries_.pop_front();
    return entries_.emplace_back(key, make()).second;
  }

 private:
  using Entry = std::pair<Key, Value>;

  std::deque<Entry> entries_;
};

}  // namespace spillway

#include "base/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

namespace spillway {
namespace {

constexpr std::size_t max_edits = 3;

// Leading dashes say nothing of which option was meant. Case, and "_" for "-", are not edits.
std::string normalized(std::string_view name) {
  std::string letters(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  for (char& letter : letters) {
    letter = letter == '-' ? '_' : std::tolower(static_cast<unsigned char>(letter));
  }
  return letters;
}

// Swapping two neighbouring letters counts as one edit.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  std::vector<std::size_t> two_above = row;
  for (std::size_t i = 1; i <= from.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replaced = above[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      row[j] = std::min({replaced, above[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string nearest_name(std::string_view name, std::span<const std::string> candidates) {
  const std::string misspelt = normalized(name);
  // Close means at most one edit for every three letters.
  std::size_t too_far = std::min(misspelt.size() / 3, max_edits) + 1;
  std::string_view nearest;
  for (const std::string& candidate : candidates) {
    if (misspelt.size() > candidate.size() + max_edits) continue;
    const std::size_t distance = edit_distance(misspelt, normalized(candidate));
    if (distance < too_far) {
      too_far = distance;
      nearest = candidate;
    }
  }
  return std::string(nearest);
}

std::string did_you_mean(std::string_view name, std::span<const std::string> candidates) {
  const std::string nearest = nearest_name(name, candidates);
  return nearest.empty() ? "" : "; did you mean '" + nearest + "'?";
}

}  // namespace spillway

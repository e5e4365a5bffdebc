#include "model/checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "model/checkpoint/byte_reader.h"

namespace spillway {
namespace {

constexpr std::array<std::string_view, 3> type_names{"F32", "BF16", "F16"};  // in DType's order

std::vector<std::int64_t> sizes_at(const Json& description, const char* key, const Entry& entry) {
  const auto list = description.find(key);
  if (list == description.end() || !list->is_array() || list->size() > max_dimensions ||
      !std::ranges::all_of(*list, &Json::is_number_unsigned)) {
    refuse("{} has no valid {}", entry.name, key);
  }
  std::vector<std::int64_t> sizes;
  for (const Json& size : *list) sizes.push_back(checked_extent(size.get<std::int64_t>(), 0, 0));
  return sizes;
}

// Also raises `data_end` to the end of the tensor.
Entry parse_entry(std::string name, const Json& description, Bytes data_start, Bytes& data_end) {
  Entry entry{.name = std::move(name)};
  const auto type = description.find("dtype");
  if (type == description.end() || !type->is_string()) refuse("{} has no valid dtype", entry.name);
  const auto& type_name = type->get_ref<const std::string&>();
  entry.kind = "a tensor of " + type_name;
  entry.shape = sizes_at(description, "shape", entry);
  const auto range = sizes_at(description, "data_offsets", entry);
  if (range.size() != 2 || range[0] > range[1]) refuse("{} has no valid data_offsets", entry.name);
  entry.offset = checked_extent(data_start, range[0], 1);
  data_end = std::max(data_end, checked_extent(data_start, range[1], 1));

  const auto* known = std::ranges::find(type_names, type_name);
  if (known == type_names.end()) return entry;
  entry.type = static_cast<DType>(known - type_names.begin());
  if (stored_bytes(entry) != range[1] - range[0]) {
    refuse("the shape of {} needs {} bytes, but it has {}", entry.name, stored_bytes(entry),
           range[1] - range[0]);
  }
  entry.strides.assign(entry.shape.size(), 1);
  for (auto axis = std::ssize(entry.shape) - 1; axis > 0; --axis) {
    entry.strides[axis - 1] = checked_extent(0, entry.strides[axis], entry.shape[axis]);
  }
  return entry;
}

}  // namespace

Bytes stored_bytes(const Entry& tensor) {
  Bytes bytes = size_of(*tensor.type);
  for (const std::int64_t size : tensor.shape) bytes = checked_extent(0, bytes, size);
  return bytes;
}

std::vector<Entry> parse_safetensors(std::string_view file) {
  ByteReader reader(file);
  const auto length = reader.read<std::uint64_t>();
  if (length > max_safetensors_header) {
    refuse("it is not a safetensors file, or its header is over {} MiB",
           max_safetensors_header / mib);
  }
  const std::string_view header = reader.take(length);
  if (!header.starts_with('{')) refuse("its header is not a JSON object");
  const auto data_start = static_cast<Bytes>(reader.position());
  Bytes data_end = data_start;

  // Each tensor is taken as the parser finishes it and then dropped, which keeps the time linear.
  std::vector<Entry> entries;
  std::string name;
  const auto take = [&](int depth, Json::parse_event_t event, Json& parsed) {
    using enum Json::parse_event_t;
    if (depth > 3) refuse("its header nests too deeply");
    if (depth != 1 || event == object_start) return true;
    if (event == key) {
      name = parsed.get<std::string>();
      return name != "__metadata__";
    }
    if (name == "__metadata__") return false;
    entries.push_back(parse_entry(name, parsed, data_start, data_end));
    return false;
  };
  if (Json::parse(header, take, false).is_discarded()) {
    refuse("its header is not valid JSON");
  }
  reader.take(data_end - data_start);
  return entries;
}

std::string safetensors_header(std::span<const Entry> tensors) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  Bytes offset = 0;
  for (const Entry& tensor : tensors) {
    const Bytes end = offset + stored_bytes(tensor);
    header[tensor.name] = {{"dtype", type_names[static_cast<std::size_t>(*tensor.type)]},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string bytes = std::string(sizeof(std::uint64_t), '\0') + header.dump();
  bytes.resize(round_up(std::ssize(bytes), 4 * kib), ' ');
  const std::uint64_t length = bytes.size() - sizeof length;
  std::memcpy(bytes.data(), &length, sizeof length);
  return bytes;
}

}  // namespace spillway

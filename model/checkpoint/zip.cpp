#include "model/checkpoint/zip.h"

#include <algorithm>

#include "model/checkpoint/byte_reader.h"

namespace spillway {
namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

constexpr uint64_t max_members = 1 << 20;
constexpr uint32_t see_zip64 = 0xffffffff;

void expect_signature(ByteReader& reader, std::string_view signature) {
  if (reader.take(signature.size()) != signature) refuse("its zip directory is damaged");
}

struct Directory {
  uint64_t members = 0;
  uint64_t offset = 0;
};

Directory find_directory(std::string_view archive) {
  constexpr std::size_t end_record_size = 22;
  constexpr std::size_t locator_size = 20;
  // Only a comment, of at most 64 KiB, may follow the end record.
  const std::size_t tail = archive.size() - std::min(archive.size(), end_record_size + 0xffff);
  const std::size_t found = archive.substr(tail).rfind("PK\5\6");
  if (found == std::string_view::npos) refuse("it is cut short: the zip directory is missing");
  const std::size_t end = tail + found;

  if (end >= locator_size && archive.substr(end - locator_size).starts_with("PK\6\7")) {
    ByteReader record(archive, ByteReader(archive, end - locator_size + 8).read<uint64_t>());
    expect_signature(record, "PK\6\6");
    record.take(28);  // sizes, versions and disks
    const auto members = record.read<uint64_t>();
    record.take(8);  // the directory's size
    return {members, record.read<uint64_t>()};
  }
  ByteReader record(archive, end + 10);
  const auto members = record.read<uint16_t>();
  record.take(4);  // the directory's size
  return {members, record.read<uint32_t>()};
}

std::string_view find_zip64_field(std::string_view extra_fields) {
  for (ByteReader fields(extra_fields); fields.rest().size() >= 4;) {
    const auto tag = fields.read<uint16_t>();
    const std::string_view field = fields.take(fields.read<uint16_t>());
    if (tag == 1) return field;
  }
  return {};
}

// A member's own header has extra fields of its own length, by which PyTorch aligns the data.
std::string_view member_data(std::string_view archive, uint64_t header_offset, uint64_t size) {
  ByteReader member(archive, header_offset);
  expect_signature(member, "PK\3\4");
  member.take(22);
  const auto name_length = member.read<uint16_t>();
  member.take(name_length + member.read<uint16_t>());
  return member.take(size);
}

std::pair<std::string_view, std::string_view> read_member(std::string_view archive,
                                                          ByteReader& directory) {
  expect_signature(directory, "PK\1\2");
  directory.take(6);  // versions and flags
  const auto method = directory.read<uint16_t>();
  directory.take(8);  // time and checksum
  uint64_t packed_size = directory.read<uint32_t>();
  uint64_t size = directory.read<uint32_t>();
  const auto name_length = directory.read<uint16_t>();
  const auto extra_length = directory.read<uint16_t>();
  const auto comment_length = directory.read<uint16_t>();
  directory.take(8);  // disk and attributes
  uint64_t offset = directory.read<uint32_t>();
  const std::string_view name = directory.take(name_length);
  ByteReader wide(find_zip64_field(directory.take(extra_length)));
  directory.take(comment_length);

  for (uint64_t* value : {&size, &packed_size, &offset}) {
    if (*value == see_zip64) *value = wide.read<uint64_t>();
  }
  if (method != 0 || packed_size != size) {
    refuse("its member {} is compressed; load it with PyTorch and save it again", name);
  }
  return {name, member_data(archive, offset, size)};
}

}  // namespace

std::map<std::string_view, std::string_view> parse_zip(std::string_view archive) {
  const auto [count, offset] = find_directory(archive);
  if (count > max_members) refuse("it has more than {} zip members", max_members);
  std::map<std::string_view, std::string_view> members;
  ByteReader directory(archive, offset);
  for (uint64_t i = 0; i < count; ++i) members.insert(read_member(archive, directory));
  return members;
}

}  // namespace spillway

#include "model/checkpoint/shard_writer.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>

#include "base/error.h"
#include "base/file.h"
#include "model/checkpoint/safetensors.h"
#include "model/read_rows.h"

namespace spillway {
namespace {

// While one thread waits for the disk, others read and convert.
constexpr int threads = 4;

// Some rows of a tensor, and their place in the output.
struct Chunk {
  const Weight* source = nullptr;
  DType type = DType::float32;
  std::int64_t first = 0;
  std::int64_t rows = 0;
  Bytes offset = 0;

  Bytes bytes() const { return rows * source->columns * size_of(type); }
};

// The weight with its rows as transformers has them.
Weight as_in_checkpoint(Weight weight) {
  if (weight.form == Weight::Form::transposed) {
    std::swap(weight.rows, weight.columns);
    std::swap(weight.stored->row_stride, weight.stored->column_stride);
  }
  return weight;
}

// Returns the offset of the tensor's end.
Bytes split_into_chunks(const Weight& source, DType type, Bytes offset,
                        std::vector<Chunk>& chunks) {
  // Small chunks stay in the CPU's cache, but a transposed source needs long runs of rows.
  const Bytes chunk_size = source.stored->column_stride == 1 ? mib : 32 * mib;
  const std::int64_t step = divide_up(chunk_size, source.columns * size_of(type));
  for (std::int64_t first = 0; first < source.rows; first += step) {
    chunks.push_back({&source, type, first, std::min(step, source.rows - first), offset});
    offset += chunks.back().bytes();
  }
  return offset;
}

bool holds_float16_infinity(std::span<const std::byte> bytes) {
  bool found = false;
  for (std::size_t i = 0; i < bytes.size(); i += 2) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, &bytes[i], sizeof bits);
    found |= (bits & 0x7fff) == 0x7c00;
  }
  return found;
}

void copy_chunk(const Chunk& chunk, const File& file, std::vector<std::byte>& buffer) {
  if (std::ssize(buffer) < chunk.bytes()) buffer.resize(chunk.bytes());
  const auto bytes = std::span(buffer).first(chunk.bytes());
  read_rows(*chunk.source, chunk.first, chunk.rows, chunk.type, bytes.data());
  if (chunk.type == DType::float16 && chunk.source->stored->type != chunk.type &&
      holds_float16_infinity(bytes)) {
    refuse("{} has values beyond the range of float16; use bfloat16", chunk.source->names.front());
  }
  file.write(chunk.offset, bytes);
  // The disk starts on it now, and not all at the end.
  ::sync_file_range(file.descriptor(), chunk.offset, chunk.bytes(), SYNC_FILE_RANGE_WRITE);
}

}  // namespace

void ShardWriter::write(Shard shard, const std::filesystem::path& path) {
  // The widest types go first, which leaves every tensor aligned.
  std::ranges::sort(shard, {}, [](const ShardTensor& tensor) {
    return std::pair(-size_of(tensor.type), tensor.weight);
  });
  std::vector<Entry> entries;
  std::vector<Weight> sources;
  for (const auto& [name, weight, type, shape] : shard) {
    entries.push_back({.name = name, .type = type, .shape = shape});
    sources.push_back(as_in_checkpoint(*weight));
  }
  const std::string header = safetensors_header(entries);
  std::vector<Chunk> chunks;
  Bytes end = std::ssize(header);
  for (std::size_t i = 0; i < shard.size(); ++i) {
    end = split_into_chunks(sources[i], shard[i].type, end, chunks);
  }

  const File file(path, O_WRONLY | O_CREAT | O_EXCL);
  ::fallocate(file.descriptor(), 0, 0, end);  // only for speed, where the file system has it
  file.write(0, std::as_bytes(std::span(header)));
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    std::vector<std::byte> buffer;
    try {
      for (std::size_t i = next++; i < chunks.size(); i = next++) {
        copy_chunk(chunks[i], file, buffer);
        advance(chunks[i].bytes());
      }
    } catch (...) {
      next = chunks.size();
      throw;
    }
  };
  std::vector<std::future<void>> workers(threads);
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) worker.get();
  file.sync();
}

void ShardWriter::advance(Bytes bytes) {
  const std::scoped_lock lock(mutex_);
  progress_.show(done_ += bytes);
}

}  // namespace spillway

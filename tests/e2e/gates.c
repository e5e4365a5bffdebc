// Preloaded into a run, this holds it at a known point for as long as a file exists. See gates.py.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// Past a tiny model's header.
enum { first_weights = 16384 };

static _Thread_local bool has_written_rows;

static bool has_extension(int descriptor, const char* extension) {
  char link[64];
  char path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const char* dot = readlink(link, path, sizeof path - 1) > 0 ? strrchr(path, '.') : NULL;
  return dot && strcmp(dot, extension) == 0;
}

static bool is_rank_1(void) {
  const char* rank = getenv("OMPI_COMM_WORLD_RANK");
  return rank && strcmp(rank, "1") == 0;
}

// The byte in the file tells the test that the run is here.
static void wait_at(const char* variable) {
  const char* gate = getenv(variable);
  for (int file; gate && (file = open(gate, O_WRONLY)) >= 0; usleep(5000)) {
    syscall(SYS_write, file, "!", 1);
    close(file);
  }
}

ssize_t write(int descriptor, const void* from, size_t count) {
  has_written_rows = has_written_rows || has_extension(descriptor, ".jsonl");
  return syscall(SYS_write, descriptor, from, count);
}

ssize_t pread(int descriptor, void* into, size_t count, off_t offset) {
  if (has_written_rows && has_extension(descriptor, ".jsonl")) {
    has_written_rows = offset > 0;  // rows written before a pass begins are an earlier run's
    if (has_written_rows) wait_at("INPUT_GATE");
  }
  if (is_rank_1() && offset >= first_weights && has_extension(descriptor, ".safetensors")) {
    wait_at("WEIGHTS_GATE");
  }
  return syscall(SYS_pread64, descriptor, into, count, offset);
}

// Preloaded into a run, this makes rank 1's first read of weights take four seconds.
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// Past the tiny model's header, which is read before the ranks have a plan.
enum { first_weights = 16384 };

static int is_checkpoint(int descriptor) {
  char link[64];
  char path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".safetensors");
}

ssize_t pread(int descriptor, void* into, size_t count, off_t offset) {
  static atomic_flag stalled = ATOMIC_FLAG_INIT;
  const char* rank = getenv("OMPI_COMM_WORLD_RANK");
  if (rank && strcmp(rank, "1") == 0 && offset >= first_weights && is_checkpoint(descriptor) &&
      !atomic_flag_test_and_set(&stalled)) {
    fputs("the disk stalls\n", stderr);
    sleep(4);
  }
  return syscall(SYS_pread64, descriptor, into, count, offset);
}

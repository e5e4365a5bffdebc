// Preloaded into a run, this makes its file system behave as others do. See file_systems.py.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_read_only(const char* path) {
  const char* folder = getenv("READ_ONLY");
  if (!folder || strncmp(path, folder, strlen(folder)) != 0) return false;
  errno = EROFS;
  return true;
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  if ((flags & O_ACCMODE) != O_RDONLY && is_read_only(path)) return -1;
  return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int access(const char* path, int mode) {
  return (mode & W_OK) && is_read_only(path) ? -1 : syscall(SYS_faccessat, AT_FDCWD, path, mode);
}

int statvfs(const char* path, struct statvfs* status) {
  const int result = ((int (*)(const char*, struct statvfs*))dlsym(RTLD_NEXT, "statvfs"))(path, status);
  if (getenv("ENDLESS_SPACE")) status->f_bavail = 1L << 40;
  return result;
}

ssize_t pread(int descriptor, void* into, size_t count, off_t offset) {
  const ssize_t got = syscall(SYS_pread64, descriptor, into, count, offset);
  if (!getenv("READ_LOG")) return got;
  char link[64];
  char path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".safetensors")) {
    const int log = open(getenv("READ_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(log, "%zd\n", got);
    close(log);
  }
  return got;
}

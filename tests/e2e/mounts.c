// Preloaded into a run, this stands in for a shared file system.
// LOCKS=granted gives every lock to every caller, and LOCKS=unavailable gives ENOLCK.
// SYNC_LOG names a file that gets a line for each fsync and rename.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

static int pretend_to_lock(void) {
  errno = ENOLCK;
  return strcmp(getenv("LOCKS"), "granted") == 0 ? 0 : -1;
}

int flock(int descriptor, int operation) {
  return getenv("LOCKS") ? pretend_to_lock() : syscall(SYS_flock, descriptor, operation);
}

int fcntl(int descriptor, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (getenv("LOCKS") && (command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK)) {
    return pretend_to_lock();
  }
  return syscall(SYS_fcntl, descriptor, command, argument);
}

int fcntl64(int descriptor, int command, ...) __attribute__((alias("fcntl")));

static void record(const char* call, const char* path) {
  FILE* log = getenv("SYNC_LOG") ? fopen(getenv("SYNC_LOG"), "a") : NULL;
  if (!log) return;
  fprintf(log, "%s %s\n", call, path);
  fclose(log);
}

int fsync(int descriptor) {
  char link[64];
  char path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof path - 1) > 0) record("fsync", path);
  return syscall(SYS_fsync, descriptor);
}

int rename(const char* from, const char* to) {
  record("rename", to);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

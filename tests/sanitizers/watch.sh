#!/usr/bin/env bash
# tests/sanitizers/watch.sh FOLDER COMMAND...
# Runs a command against the sanitized build in FOLDER, and fails if any process made a report. A
# test may ignore a rank's status and its standard error, so reports go to files in FOLDER/reports.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
folder=$(realpath "$1")
reports=$folder/reports
rm -rf "$reports"
mkdir "$reports"

export SPILLWAY_BINARY=$folder/spillway SPILLWAY_SANITIZER_REPORTS=$reports
# GCC 12's leak check misreads the thread-local storage of libtorch, and crashes.
export ASAN_OPTIONS=log_path=$reports/report:detect_stack_use_after_return=1:intercept_tls_get_addr=0
export UBSAN_OPTIONS=log_path=$reports/report:print_stacktrace=1
export LSAN_OPTIONS=suppressions=$here/leaks.txt:print_suppressions=0
export TSAN_OPTIONS=log_path=$reports/report:suppressions=$here/races.txt:second_deadlock_stack=1

status=0
"${@:2}" || status=$?
if [ -n "$(ls "$reports")" ]; then
  head -n 60 "$reports"/* >&2
  echo "the sanitizers' reports are in $reports" >&2
  exit 1
fi
exit "$status"

#!/usr/bin/env bash
# Builds one fuzzer with the address and undefined-behaviour sanitizers, and runs it.
#   tests/fuzz/run.sh NAME [SECONDS [LIBFUZZER OPTION...]]
# NAME is a file LAYER/NAME.cpp here; LAYER/seeds.py NAME FOLDER writes its first inputs. The corpus
# and any finding stay in build/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tools/setup.sh
source tools/setup.sh

name=${1:?usage: tests/fuzz/run.sh NAME [SECONDS]}
target=$(echo tests/fuzz/*/"$name.cpp")
if [ ! -f "$target" ]; then
  say "there is no fuzzer named $name"
  exit 2
fi

need build
need test
llvm=$(newest_llvm)
need_packages "clang-$llvm" "libclang-rt-$llvm-dev" "llvm-$llvm"
cmake -S tests/fuzz -B build/fuzz -G Ninja --log-level=WARNING \
  -DCMAKE_CXX_COMPILER="clang++-$llvm" -DCMAKE_CXX_COMPILER_LAUNCHER=ccache >/dev/null
cmake --build build/fuzz --parallel "$(nproc)" --target "fuzz_$name"

corpus=build/fuzz/corpus/$name
mkdir -p "$corpus"
[ -n "$(ls -A "$corpus")" ] || "$venv/bin/python" "${target%/*}/seeds.py" "$name" "$corpus"
exec "build/fuzz/fuzz_$name" "$corpus" -max_total_time="${2:-600}" -timeout=20 \
  -artifact_prefix="build/fuzz/$name-" -print_final_stats=1 "${@:3}"

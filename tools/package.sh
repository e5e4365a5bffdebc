#!/usr/bin/env bash
# package.sh FOLDER [--gpu]: lays the built program out in FOLDER, with every library that it loads.
set -euo pipefail
folder=$(realpath -m "$1")
cd "$(dirname "$0")/.."
# shellcheck source=tools/libraries.sh
source tools/libraries.sh

lib=$folder/lib/spillway
cmake --install build --prefix "$folder" >/dev/null
mv "$folder/bin/spillway" "$lib"
cp tools/packaged_spillway.sh "$folder/bin/spillway"
if [ "${2:-}" != --gpu ]; then
  rm -f "$lib/libspillway_cuda.so"
elif [ ! -f "$lib/libspillway_cuda.so" ]; then
  echo "package.sh: --gpu needs the CUDA module, which was not built; see docs/gpus.md" >&2
  exit 2
fi

own=("$lib"/*)
libraries=$(libraries_of "${own[@]}")
# conda's libtorch computes with MKL, which picks a library for the processor as it runs.
if mkl=$(grep /libmkl_core <<<"$libraries"); then
  find "${mkl%/*}" -regextype posix-extended -regex '.*/libmkl_(def|mc|avx|vml).*\.so\.[0-9]+' |
    copy_into "$lib"
fi
mpi='/lib(mpi|open-|pmix|hwloc|event|uc[cmpst]\.|fabric|efa|ibverbs|rdmacm)[^/]*$'
mkdir "$lib/mpi"
grep -E "$mpi" <<<"$libraries" | copy_into "$lib/mpi"
grep -vE "$mpi" <<<"$libraries" | copy_into "$lib"
# conda gives one OpenMP library two names, of which ldd lists only the first.
[ ! -f "$lib/libomp.so" ] || ln -sf libomp.so "$lib/libgomp.so.1"
# Unlike a RUNPATH, an RPATH also serves the libraries' libraries, and LD_LIBRARY_PATH comes second.
patchelf --force-rpath --set-rpath "\$ORIGIN" "${own[@]}"

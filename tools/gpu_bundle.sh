#!/usr/bin/env bash
# Packs build/gpu-check.tar.gz: all that the GPU checks need on a host that has only PyTorch's
# Python, bash and a C and C++ library at least as new as this machine's.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tools/libraries.sh
source tools/libraries.sh

bundle=build/gpu-check
rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib,build,python,openmpi/components}

mpi_path() { ompi_info --parsable --path "$1" | cut -d: -f3; }

cp --parents pyproject.toml tools/gpu_check.py bench/*.py bench/peers/*.py \
  tests/e2e/{bare_models,harness,test_gpus,tiny_models}.py "$bundle"
cp tools/gpu_run.sh "$bundle/run"
cp -r build/{spillway,tests/gpu/gpu_test,libspillway_*.so,simulated_gpu} "$bundle/build"
cp "$(command -v mpirun)" "$bundle/build/mpirun"

# pytest is pure Python, and of what it needs transformers is sure to bring only `packaging`.
site=$(sed -n 's/^SPILLWAY_TORCH_DIR:PATH=//p' build/CMakeCache.txt)/..
tar -C "$site" -c --exclude=__pycache__ pytest _pytest py.py pluggy iniconfig pygments |
  tar -C "$bundle/python" -x

# Open MPI for one host: the components for fabrics would bring their libraries along.
for component in "$(mpi_path pkglibdir)"/mca_*.so; do
  [[ ${component##*/} =~ ucx|ofi|openib|psm|uct|romio|treematch|monitoring ]] ||
    cp "$component" "$bundle/openmpi/components"
done
cp -r "$(mpi_path pkgdatadir)" "$bundle/openmpi/data"

libraries_of "$bundle"/build/{spillway,gpu_test,mpirun,*.so} "$bundle"/openmpi/components/* |
  grep -vE '/(site|dist)-packages/' | copy_into "$bundle/lib"

# Only these programs see the bundle's libraries, which could be too old for the host's own.
for program in spillway gpu_test mpirun; do
  cat >"$bundle/bin/$program" <<WRAPPER
#!/bin/sh
export LD_LIBRARY_PATH="\${LD_LIBRARY_PATH:+\$LD_LIBRARY_PATH:}\$GPU_CHECK_LIBRARIES"
exec "\${0%/*}/../build/$program" "\$@"
WRAPPER
  chmod +x "$bundle/bin/$program"
done

tar -C build -c gpu-check | gzip -1 >"$bundle.tar.gz"
size=$(($(stat -c %s "$bundle.tar.gz") >> 20))
echo "$bundle.tar.gz: $size MiB" >&2
[ "$size" -lt 60 ]

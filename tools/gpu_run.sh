#!/usr/bin/env bash
# The entry of the bundle that gpu_bundle.sh packs. PYTHON names the Python that has PyTorch.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")"

python=${PYTHON:-python3}
site=$("$python" -c '
import importlib.util, pathlib
print(pathlib.Path(importlib.util.find_spec("torch").origin).parents[1])')
GPU_CHECK_LIBRARIES=$(printf '%s:' "$PWD/lib" "$site"/nvidia/*/lib "$site/torch/lib")$PWD/build

export GPU_CHECK_LIBRARIES PATH=$PWD/bin:$PATH SPILLWAY_BINARY=$PWD/bin/spillway
export PYTHONPATH=$PWD/python${PYTHONPATH:+:$PYTHONPATH} PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
export CUDA_DEVICE_MAX_CONNECTIONS=32 # for gpu_test, as Spillway sets it for itself
export OPAL_PKGLIBDIR=$PWD/openmpi/components OPAL_PKGDATADIR=$PWD/openmpi/data
export PMIX_MCA_pcompress_base_silence_warning=1 # one host has no use for compression
exec "$python" tools/gpu_check.py "$@"

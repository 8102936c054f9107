#!/usr/bin/env bash
# Checks the TensorRT back end on a GPU host that has no network, only Python, numpy and the CUDA toolkit.
#
#   scripts/gpu_kit.sh pack 3.12   here, after `make test`: fills .gpu-kit/ for that host's Python version
#   scripts/gpu_kit.sh run         there, in a copy of the checkout with .gpu-kit/
set -euo pipefail
cd "$(dirname "$0")/.."
kit=$PWD/.gpu-kit
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

pack() {
    # 1.4 is the smallest release that builds every shipped model.
    local rtx=1.4.0.76 pip=(.venv/bin/pip --quiet)
    local target=(--target "$work/site" --python-version "$1" --only-binary :all: --no-compile)
    "${pip[@]}" install "${target[@]}" --no-deps tensorrt-rtx-cu13-{libs,bindings}==$rtx
    "${pip[@]}" install "${target[@]}" pytools platformdirs mako setuptools
    echo "from tensorrt_rtx_bindings import *; from tensorrt_rtx_bindings import __version__" >"$work/site/tensorrt_rtx.py"
    "${pip[@]}" download --no-deps --no-binary pycuda --dest "$work" pycuda
    mkdir "$work/pycuda" "$work/float16"
    tar -xf "$work"/pycuda-*.tar.gz -C "$work/pycuda" --strip-components 1
    .venv/bin/python - "$work/float16" <<'PYTHON'
import sys
from pathlib import Path

from echowatch.engines.bundle import SHIPPED, load_bundle
from echowatch.engines.plans import to_float16

for folder in SHIPPED.iterdir():
    Path(sys.argv[1], f"{folder.name}.onnx").write_bytes(to_float16(load_bundle(folder).onnx))
PYTHON
    mkdir -p "$kit"
    tar -c -C "$work" site pycuda float16 | xz --x86 --lzma2=preset=9,dict=256MiB >"$kit/kit.tar.xz"
    du -h "$kit/kit.tar.xz"
}

run() {
    tar -xf "$kit/kit.tar.xz" -C "$work"
    export PYTHONPATH=$work/site
    # Where containers keep the driver's library, and where the toolkit keeps its stub.
    export LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/cuda/lib64/stubs${LIBRARY_PATH:+:$LIBRARY_PATH}
    if (cd "$work/pycuda" && python3 configure.py --no-cuda-enable-curand &&
        python3 setup.py build --parallel "$(nproc)" --build-lib "$work/site") >"$work/pycuda.log" 2>&1; then
        echo "ok    compile PyCUDA"
    else
        echo "FAIL  compile PyCUDA"
        grep -iE 'error|cannot' "$work/pycuda.log" | cut -c 1-300 | tail -n 20
    fi
    python3 scripts/gpu_check.py "$work/float16"
}

case ${1:-} in
    pack) pack "${2:?give the Python version of the GPU host}" ;;
    run) run ;;
    *) sed -n '2,5p' "$0" && exit 2 ;;
esac

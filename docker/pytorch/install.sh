#!/bin/sh
# Usage: install.sh FOLDER cpu|cuda
# Installs a backend's locks. FOLDER may also hold `wheels/`, which come before the index, and `ca-bundle.pem`.
set -eu
cd "$1"
variant=$2
mkdir -p wheels
# An engine's image may set these for its own Python, which we must leave as it is.
unset UV_SYSTEM_PYTHON UV_PYTHON UV_OVERRIDE UV_CONSTRAINT UV_TORCH_BACKEND PIP_CONSTRAINT
[ ! -f ca-bundle.pem ] || export SSL_CERT_FILE="$PWD/ca-bundle.pem" PIP_CERT="$PWD/ca-bundle.pem"
[ -z "${PIP_INDEX_URL:-}" ] || export UV_DEFAULT_INDEX="$PIP_INDEX_URL"
export UV_NO_CACHE=1 UV_SYSTEM_CERTS=1 UV_HTTP_TIMEOUT=180
export PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# The wheels alone are tried first, so that a whole set needs no network.
locked() {
    set -- "$@" --require-hashes --no-deps --only-binary :all: --find-links wheels
    "$@" --no-index >/dev/null 2>&1 || "$@"
}

cpu_torch() {
    echo "installing torch"
    uv pip install -r cpu.txt --no-index --find-links wheels 2>/dev/null && return
    UV_HTTP_RETRIES=1 uv pip install -r cpu.txt --no-deps --torch-backend cpu && return
    # The default build would download several GB of CUDA libraries that this image cannot use.
    echo "the CPU build of torch cannot be reached; put its wheel in a folder, and name that as RUNNER_WHEELS" >&2
    return 1
}

# The index has only a stub of these. Building one downloads its wheel from its maker's index, by the hash listed there.
from_stubs() {
    uv pip install --no-deps --no-index --find-links wheels $(grep -o '^[a-z][^ ]*' stubs.txt) 2>/dev/null ||
        uv pip install -r stubs.txt --require-hashes --no-deps --no-build-isolation
}

[ ! -f installer.txt ] || locked pip install -r installer.txt --retries 1
if [ "$variant" = cpu ] && grep -q '^torch==' cpu.txt; then
    locked uv pip install -r common.txt
    cpu_torch
else
    locked uv pip install -r common.txt -r "$variant.txt"
fi
[ ! -f stubs.txt ] || from_stubs
uv pip check
# Workers cannot write beside the libraries, so without this every import would compile them again.
# Some libraries ship files for other Pythons, which do not compile.
python3 -W ignore -m compileall -qq -j 0 -x '/tests/' "$VIRTUAL_ENV/lib" || true

#!/bin/sh
# Adds what the base image lacks: Python, and the compiler and headers that `torch.compile` needs.
set -eu

has_python() {
    python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

add() {
    apt-get update -qq -o Acquire::Retries=1 -o Acquire::http::Timeout=15 &&
        DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends -o Dpkg::Use-Pty=0 "$@" &&
        rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
}

if ! has_python; then
    add python3 python3-venv python3-dev g++ ca-certificates || true
    has_python || { echo "the base image has no Python 3.11 or later with venv, and apt gave none" >&2 && exit 1; }
elif ! command -v g++ >/dev/null || ! command -v python3-config >/dev/null; then
    # Without a network, such a base still serves all else.
    add python3-dev g++ || echo "note: no C++ compiler could be installed, so compile = true will fail in this image"
fi
python3 -m venv /evenbench/venv

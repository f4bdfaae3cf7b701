#!/bin/sh
# Numba ignores a cache that it cannot write to, so the image's kernels are copied to /tmp.
set -eu
export NUMBA_CACHE_DIR="${TMPDIR:-/tmp}/stream-nb-kernels"
mkdir -p "$NUMBA_CACHE_DIR"
cp -R "$STREAM_NB_KERNELS/." "$NUMBA_CACHE_DIR"
exec stream-nb "$@"

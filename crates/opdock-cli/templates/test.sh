#!/bin/sh
# Builds the plugin, calls it on x.npy, which holds [1, 2, 3], and runs the checker on it.
set -eu
cd "$(dirname "$0")"

if [ -f Cargo.toml ]; then
    cargo test --release >&2
fi
got=$("${OPDOCK:-opdock}" call . add_one @x.npy out:float32:3)
if [ "$got" != "[2.0,3.0,4.0]" ]; then
    echo "FAILED: add_one gave $got" >&2
    exit 1
fi
"${OPDOCK:-opdock}" check . >&2
echo ok

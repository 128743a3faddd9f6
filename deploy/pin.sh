#!/bin/sh
# Writes the versions in uv.lock to constraints.txt, or to the file named, so that pip installs what was tested.
set -eu
cd "$(dirname "$0")/.."
"${UV:-uv}" export --quiet --frozen --no-dev --all-extras --no-hashes --no-emit-workspace --no-annotate --no-header \
    >"${1:-deploy/constraints.txt}"

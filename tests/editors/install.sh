#!/bin/sh
# Usage: install.sh FOLDER NODE_FOLDER
# Installs the pinned clients of package.json in FOLDER, with the Node that tests/real/install.sh got.
set -eu
manifest=$(cd "$(dirname "$0")" && pwd)/package.json
node=$(cd "$2" && pwd)
mkdir -p "$1"
cd "$1"
ln -sfn "$node" node
if ! cmp -s "$manifest" installed.json; then
    cp "$manifest" package.json
    PATH=$node/bin:$PATH npm install --ignore-scripts --no-audit --no-fund --no-package-lock
    cp package.json installed.json
fi

#!/bin/sh
# Usage: install.sh FOLDER
# Installs the pinned packages of package.json there, with a Node of their own, and nothing globally.
set -eu
manifest=$(cd "$(dirname "$0")" && pwd)/package.json
mkdir -p "$1"
cd "$1"
if cmp -s "$manifest" installed.json; then
    exit 0
fi

# Under an older Node, npm silently picks older releases, which behave differently.
if [ ! -x node/bin/node ]; then
    if node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
        mkdir -p node/bin
        ln -sf "$(node -p process.execPath)" node/bin/node
    elif command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$PWD/node" --override-channels --channel conda-forge nodejs=22
    else
        echo "The real agents need Node 22 or later. Put it on the PATH, or install micromamba." >&2
        exit 1
    fi
fi
cp "$manifest" package.json
PATH=$PWD/node/bin:$PATH npm install --ignore-scripts --no-audit --no-fund --no-package-lock
cp package.json installed.json

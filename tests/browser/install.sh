#!/bin/sh
# Usage: install.sh FOLDER
# Installs the pinned packages of package.json there, and nothing globally.
set -eu
manifest=$(cd "$(dirname "$0")" && pwd)/package.json
mkdir -p "$1"
cd "$1"
if ! cmp -s "$manifest" installed.json; then
    cp "$manifest" package.json
    npm install --ignore-scripts --no-audit --no-fund --no-package-lock --silent
    cp package.json installed.json
fi

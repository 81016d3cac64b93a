#!/bin/sh
# Usage: npm.sh MANIFEST FOLDER
# Installs the pinned packages of a package.json there, and nothing globally. None of their scripts is run.
set -eu
mkdir -p "$2"
if ! cmp -s "$1" "$2/installed.json"; then
    cp "$1" "$2/package.json"
    (cd "$2" && npm install --ignore-scripts --no-audit --no-fund --no-package-lock)
    cp "$1" "$2/installed.json"
fi

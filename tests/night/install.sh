#!/bin/sh
# Usage: install.sh PYTHON FOLDER
# Fetches the night's two packages, and what it takes to install and test them offline.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
"$here/../npm.sh" "$here/package.json" "$2"
if ! cmp -s "$here/requirements.txt" "$2/installed.txt"; then
    rm -rf "$2/python"
    "$1" -m pip download --quiet --disable-pip-version-check --dest "$2/python" \
        --requirement "$here/requirements.txt" --constraint "$here/../../constraints.txt"
    cp "$here/requirements.txt" "$2/installed.txt"
fi

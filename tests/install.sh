#!/bin/sh
# Usage: install.sh PYTHON
# Installs the last commit outside the checkout, from a wheel and from a git URL, and runs the demo, with its job, from each.
set -eu
python=$1
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

url=git+file://$root@$(git -C "$root" rev-parse HEAD)
"$python" -m pip wheel --quiet --no-deps --wheel-dir wheels "$url"
"$python" -m venv venv
for source in wheels/*.whl "$url"; do
    venv/bin/pip install --quiet --constraint "$root/constraints.txt" "$source"
    env -i HOME="$scratch" PATH=/usr/bin:/bin venv/bin/turnkeeper demo >shown </dev/null || { cat shown; exit 1; }
    echo "The demo works when installed from $source"
    venv/bin/pip uninstall --quiet --yes turnkeeper
done

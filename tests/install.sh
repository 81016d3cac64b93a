#!/bin/sh
# Usage: install.sh PYTHON
# Installs the last commit outside the checkout, from a wheel and from a git URL. From each, with an empty home,
# it runs the demo, and a sandboxed job that lands.
set -eu
python=$1
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
cd "$scratch"

as_newcomer() { env -i HOME="$home" PATH="$scratch/venv/bin:/usr/bin:/bin" "$@" </dev/null; }
home=$scratch
trap 'as_newcomer turnkeeper daemon stop >/dev/null 2>&1 || true; rm -rf "$scratch"' EXIT

# The check fails if it can see the checkout, so the job lands only from a sandbox.
job='
    git config --global user.name Test && git config --global user.email test@example.com
    git init --quiet --initial-branch main ~/project && cd ~/project
    touch README && git add README && git commit --quiet --message Start
    turnkeeper run -d --provider demo --sandbox --until "test -s count.txt && ! test -e $PWD/README" --land \
        --title counter count
    turnkeeper wait --timeout 2m counter || { turnkeeper logs counter; exit 1; }
    test "$(git show main:count.txt)" = 1
    turnkeeper report
    turnkeeper daemon stop
'

url=git+file://$root@$(git -C "$root" rev-parse HEAD)
"$python" -m pip wheel --quiet --no-deps --wheel-dir wheels "$url"
"$python" -m venv venv
for source in wheels/*.whl "$url"; do
    venv/bin/pip install --quiet --constraint "$root/constraints.txt" "$source"
    home=$(mktemp -d "$scratch/home.XXXXXX")
    { as_newcomer turnkeeper demo && as_newcomer sh -ec "$job"; } >shown 2>&1 || { cat shown; exit 1; }
    echo "The demo and a sandboxed job work when installed from $source"
    venv/bin/pip uninstall --quiet --yes turnkeeper
done

#!/bin/sh
# Usage: install.sh FOLDER [AGENT...]
# Installs ACP's schema and the agents of pins.txt there, or only those named, and nothing globally.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"
shift
root=$PWD
[ $# -gt 0 ] || set -- $(cut -d ' ' -f 1 "$here/pins.txt")

from_conda() {
    if ! command -v micromamba >/dev/null; then
        echo "The real agents need $2 or later. Put it on the PATH, or install micromamba." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$root/$1" --override-channels --channel conda-forge "$2"
}

# Under an older Node, npm silently picks older releases, which behave differently.
if [ ! -x node/bin/node ]; then
    if node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
        mkdir -p node/bin
        ln -sf "$(node -p process.execPath)" node/bin/node
    else
        from_conda node nodejs=22
    fi
fi
PATH=$root/node/bin:$PATH

from_npm() {
    npm install --prefix . --ignore-scripts --no-audit --no-fund --no-package-lock "$@"
}

from_pip() {
    python=$root/python/bin/python
    if python3 -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then
        python=python3
    elif [ ! -x "$python" ]; then
        from_conda python python=3.12
    fi
    "$python" -m venv .
    bin/pip install --quiet --disable-pip-version-check "$@"
}

# Two of the packages are stubs until their own script has put the platform's binary in place.
finish() {
    (cd "node_modules/$1" && "$here/offline.sh" env HOME="$root/$agent/home" "$root/node/bin/node" "$2")
}

if ! cmp -s "$here/package.json" installed.json; then
    cp "$here/package.json" package.json
    from_npm
    cp "$here/package.json" installed.json
fi

for agent; do
    if ! pin=$(grep "^$agent " "$here/pins.txt"); then
        echo "There is no agent called $agent in $here/pins.txt." >&2
        exit 1
    fi
    [ "$pin" != "$(cat "$root/$agent/installed" 2>/dev/null)" ] || continue
    rm -rf "${root:?}/$agent"
    mkdir -p "$root/$agent/home"
    cd "$root/$agent"
    from_$(echo "$pin" | tr -s ' ' | cut -d ' ' -f 2-)
    case $agent in
    claude) finish @anthropic-ai/claude-code install.cjs ;;
    opencode) finish opencode-ai postinstall.mjs ;;
    esac
    echo "$pin" >installed
done

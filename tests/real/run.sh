#!/bin/sh
# Usage: run.sh PYTEST [ARGUMENT...]
# Runs the real tests in two halves at once, each in its own namespaces: a test counts every process it sees.
set -u
here=$(cd "$(dirname "$0")" && pwd)
pytest=$1
shift
log=$(mktemp)
trap 'rm -f "$log"; [ -z "$other" ] || kill -KILL "$other"' EXIT
trap 'exit 130' INT TERM

"$here/offline.sh" "$pytest" "$here" --half=2 "$@" >"$log" 2>&1 &
other=$!
"$here/offline.sh" "$pytest" "$here" --half=1 "$@"
first=$?
wait "$other"
second=$?
other=
cat "$log"
exit $((first ? first : second))

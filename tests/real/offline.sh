#!/bin/sh
# Usage: offline.sh PROGRAM [ARGUMENT...]
# Runs it in new namespaces: loopback is its only network, and nothing that it starts outlives it.
set -eu
if [ "${1-}" = --inside ]; then
    shift
    ip link set lo up
    # Not exec: this shell is pid 1 here, and has orphans to reap.
    "$@" || exit
    exit 0
fi
user=
if [ "$(id -u)" -ne 0 ]; then
    user=--map-root-user
fi
exec env -i PATH=/usr/bin:/bin:/usr/sbin:/sbin LANG=C.UTF-8 \
    unshare $user --fork --kill-child --pid --mount-proc --net "$0" --inside "$@"

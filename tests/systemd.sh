#!/bin/bash
# Tries the service under a real `systemd --user` and journald, in private mount, pid, network and cgroup
# namespaces. Needs root. Usage: tests/systemd.sh PATH/TO/turnkeeper
set -euo pipefail

if [ $$ != 1 ]; then
    # A manager takes over every process in its cgroup, so it gets an empty one.
    parent=$(findmnt -nft cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)
    group=$(mktemp -d "$parent/turnkeeper-test-XXXXXX")
    trap 'find "$group" -depth -type d -delete' EXIT
    (
        echo $BASHPID >"$group/cgroup.procs"
        exec unshare --mount --pid --net --cgroup --fork --kill-child --mount-proc \
            env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 bash "$0" "$(realpath -s "$1")"
    )
    exit
fi

program=$1
mount -t tmpfs none /run
mount -t tmpfs none /var/log
mount -t cgroup2 none /sys/fs/cgroup
python3 -c 'import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sh22x", b"lo", 9))'
export HOME='/run/a home' XDG_RUNTIME_DIR=/run/user/0
mkdir -p /run/systemd/{system,journal} "$HOME/bin" "$HOME/.config/turnkeeper" $XDG_RUNTIME_DIR
cd "$HOME"
/lib/systemd/systemd-journald >/dev/null 2>&1 &

turnkeeper() { "$program" "$@"; }
unit() { systemctl --user show --value --property="$1" turnkeeper.service; }
log() { journalctl --quiet --identifier turnkeeper --output cat "$@"; }
check() {
    for _ in $(seq 150); do
        if eval "$2" >/run/said 2>&1; then echo "ok      $1"; return; fi
        sleep 0.2
    done
    echo "FAILED  $1"; cat /run/said; log | tail -30; exit 1
}

check "journald runs" 'test -S /run/systemd/journal/stdout'
/lib/systemd/systemd --user >/dev/null 2>&1 &
check "systemd --user runs" 'unit LoadState'

# An agent that only the installing shell's PATH finds.
printf '#!/bin/sh\n(env; echo "$1") >"$HOME/agent-env"\nexec "%s/python" -m turnkeeper.providers.demo.agent\n' \
    "$(dirname "$program")" >bin/my-agent
chmod +x bin/my-agent
config=.config/turnkeeper/config.toml
printf '[providers.mine]\ncommand = ["my-agent", "${HOME}"]\npass_env = "MY_KEY"\n' >$config
echo MY_KEY=hunter2hunter2 >.config/turnkeeper/environment
mkdir -p .config/systemd/user/turnkeeper.service.d
printf '[Service]\nWatchdogSec=4\n' >.config/systemd/user/turnkeeper.service.d/quick.conf

turnkeeper daemon start
PATH=$HOME/bin:$PATH turnkeeper service install
turnkeeper daemon restart --drain
check "the service took over, and is ready" '[ "$(unit ActiveState) $(unit OOMPolicy)" = "active continue" ]'
check "the service has the installing shell's PATH" 'grep "$HOME/bin" /proc/$(unit MainPID)/environ'
id=$(PATH=$HOME/bin:$PATH turnkeeper run --provider mine --detach "ask, confidentially")
check "the status counts sessions" '[[ $(unit StatusText) = *"1 waiting" ]]'
check "the agent has its key, and not the notify socket" 'grep MY_KEY agent-env && ! grep -E "NOTIFY|WATCHDOG" agent-env'
turnkeeper approve "$id"
check "the log has ids" '[[ $(log) = *"turn.ended session=$id turn="* ]]'
check "the log has no prompt or key" '! log | grep -E "confidentially|hunter2"'

pid=$(unit MainPID)
check "reload works" 'systemctl --user reload turnkeeper'
echo '[sever]' >>$config
check "a bad reload fails, and the daemon stays" '! systemctl --user reload turnkeeper && [ $(unit MainPID) = $pid ]'
kill -HUP "$pid"
check "a bad SIGHUP is logged as an error" '[[ $(log --priority err) = *sever* ]]'
sed -i '$d' $config
sleep 6
check "the watchdog is fed" '[ $(unit MainPID) = $pid ]'

turnkeeper send --detach "$id" hang >/dev/null
check "a tool hangs" 'pgrep --full "sleep 3600"'
tool=$(pgrep --newest --full "sleep 3600")
holder=$(pgrep --newest --full turnkeeper.providers.holder.main)
scope() { sed -n 's|^0::.*/||p' "/proc/$1/cgroup"; }
check "its agent has a scope of its own" '[[ $(scope $tool) = turnkeeper-agent-$id-* ]]'
check "and so has the holder" '[[ $(scope $holder) = turnkeeper-holder-* ]]'
for one in $tool $holder; do
    check "which one greedy process does not end" '! systemctl --user show $(scope $one) | grep OOMPolicy=stop'
done
other=$(env -u XDG_RUNTIME_DIR "PATH=$HOME/bin:$PATH" "$program" run --provider mine --detach hang)
check "a second agent hangs" '[[ $(scope $(pgrep --newest --full "sleep 3600")) = *$other* ]]'
check "with its own environment and arguments" '! grep -E "XDG_RUNTIME|INVOCATION" agent-env && grep -Fx "\${HOME}" agent-env'
systemctl --user kill --signal=KILL "$(scope "$(pgrep --newest --full "sleep 3600")")"
check "killing its scope, as systemd-oomd does, costs one turn" '[[ $(turnkeeper wait $other) = *failed ]] && kill -0 $tool'
for end in 'kill -KILL $pid' 'kill -STOP $pid' 'systemctl --user restart turnkeeper' 'turnkeeper daemon restart' \
    'env "$(grep --null-data ^TURNKEEPER_TREE /proc/$tool/environ | tr -d "\0")" "$program" daemon restart'; do
    systemctl --user reset-failed turnkeeper
    pid=$(unit MainPID)
    eval "$end"
    check "after ${end:0:36} it is back" '[ $(unit ActiveState) = active ] && [ $(unit MainPID) != $pid ]'
    check "and the turn goes on" '[[ $(unit StatusText) = *"1 running" ]] && kill -0 $tool'
done
systemctl --user stop turnkeeper
check "systemctl stop leaves no process" '! pgrep --full "sleep 3600|turnkeeper.providers"'
check "and the turn is interrupted" '[[ $(turnkeeper wait $id) = *interrupted ]]'

turnkeeper daemon stop
check "a stop is no failure" '[ "$(unit ActiveState) $(unit Result)" = "inactive success" ]'
env -u XDG_RUNTIME_DIR "$program" ls
check "a command, as from cron, starts it through systemd" '[ $(unit ActiveState) = active ]'

PATH=$HOME/bin:$PATH turnkeeper service install --socket >/dev/null
turnkeeper daemon restart
token=$(turnkeeper token)
turnkeeper daemon stop
check "with the socket unit, status wakes nothing" '! turnkeeper daemon status && [ $(unit ActiveState) = inactive ]'
TURNKEEPER_TOKEN=$token turnkeeper --url ws://127.0.0.1:7433 send "$id" recall
check "a connection over TCP starts it" '[ $(unit ActiveState) = active ]'
turnkeeper daemon stop
turnkeeper ls --quiet
check "and so does one to control.sock" '[ $(unit ActiveState) = active ]'
PATH=$HOME/bin:$PATH turnkeeper doctor

turnkeeper service uninstall
check "uninstall leaves nothing running" '! turnkeeper daemon status && [ $(unit LoadState) = not-found ]'

"""A real `sshd` on loopback, with throwaway keys, and a user and a home that exist only for it.

Run this inside `tests/real/offline.sh`. The near side's `ssh` reads only the config that is written here.
"""

import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from support.daemon import Daemon, until

SSHD = os.environ.get("SSHD", "/usr/sbin/sshd")
PROGRAM = Path(sys.executable).with_name("turnkeeper")
# sshd runs as the one user whom it lets in, in namespaces where the system's users and terminals are ours.
_AS_FAR_USER = """
mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/group" /etc/group &&
mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts && mount --bind /dev/pts/ptmx /dev/ptmx &&
exec unshare --map-user=1000 --map-group=1000 "$@"
"""


def _listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def _script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class Machines:
    """`near` runs the commands. `far` is the host `build`. Neither's daemon has been started."""

    SCRIPTED = Daemon.SCRIPTED

    def __init__(self, folder, far_config=""):
        assert [name for name, one in psutil.net_if_stats().items() if one.isup] == ["lo"], __doc__
        self.folder = folder
        self.near, self.far = Daemon(folder / "near"), Daemon(folder / "far", far_config)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        for name in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", folder / name], check=True)
        (folder / "known_hosts").write_text(
            f"[127.0.0.1]:{self.port} {(folder / 'host_key.pub').read_text()}"
        )
        (folder / "passwd").write_text(f"far:x:1000:1000::{self.far.folder}:/bin/bash\n")
        (folder / "group").write_text("far:x:1000:\n")
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host_key\nPidFile none\nStrictModes no\n"
            f"AuthorizedKeysFile {folder}/user_key.pub\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"SetEnv TURNKEEPER_HOME={self.far.home} PATH={self.far.env['PATH']} LANG=C.UTF-8\n"
        )
        self.configure("")
        (self.far.folder / ".local/bin").mkdir(parents=True)
        (self.far.folder / ".local/bin/turnkeeper").symlink_to(PROGRAM)
        _script(
            folder / "bin/ssh", f'exec {shutil.which("ssh")} -F {shlex.quote(f"{folder}/ssh_config")} "$@"'
        )
        self.near.env["PATH"] = f"{folder}/bin:{self.near.env['PATH']}"

    def configure(self, text):
        """Put this ahead of the rest of the near side's ssh config."""
        (self.folder / "ssh_config").write_text(
            f"{text}\nHost build\nHostName 127.0.0.1\n"
            f"Host *\nPort {self.port}\nUser far\nIdentityFile {self.folder}/user_key\nIdentityAgent none\n"
            f"UserKnownHostsFile {self.folder}/known_hosts\nGlobalKnownHostsFile none\n"
            "StrictHostKeyChecking yes\n"
        )

    def share_connections(self):
        self.configure("ControlMaster auto\nControlPersist 60\nControlPath " + f"{self.folder}/s")

    def cli(self, *arguments, **options):
        return self.near.cli("--host", "build", *arguments, **options)

    def drop_connections(self):
        """Kill the processes that this sshd has forked for its connections, and not their commands."""
        for process in psutil.Process(self.sshd.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.name().startswith("sshd"):
                    process.kill()

    def __enter__(self):
        argv = [SSHD, "-D", "-E", self.folder / "sshd.log", "-f", self.folder / "sshd_config"]
        self.sshd = subprocess.Popen(["unshare", "-rm", "sh", "-c", _AS_FAR_USER, self.folder, *argv])
        until(lambda: self.sshd.poll() is not None or _listening(self.port))
        assert self.sshd.poll() is None
        return self

    def __exit__(self, *_):
        self.drop_connections()
        self.sshd.kill()
        self.sshd.wait()
        for daemon in (self.near, self.far):
            daemon.sockets.close()
            daemon.cli("daemon", "stop")
            log = daemon.home / "daemon.log"
            assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()

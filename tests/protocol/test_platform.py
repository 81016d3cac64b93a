import errno
import fcntl
import os
import re
from pathlib import Path

import pytest

from turnkeeper.protocol import platform

ROOT = Path(__file__).parents[2]


def test_only_the_boundary_uses_what_only_linux_has():
    """mypy checks the standard library's names for macOS. It cannot see these."""
    sources = (path for top in ("daemon", "providers", "protocol") for path in (ROOT / top).rglob("*.py"))
    # Only Linux has the sandbox.
    sources = (path for path in sources if "sandbox" not in str(path.relative_to(ROOT)))
    users = {path.name for path in sources if re.search(r'"/proc/|"/sys/|\.rlimit\(', path.read_text())}
    assert users == {"linux.py", "linux_marks.py"}


@pytest.mark.usefixtures("each_platform")
def test_allocating_keeps_the_content_and_takes_up_space(tmp_path):
    (path := tmp_path / "file").write_bytes(b"kept")
    with path.open("r+b") as file:
        platform.current.allocate(file.fileno(), 100_000)
        assert file.read() == b"kept" + bytes(100_000)
    assert path.stat().st_blocks * 512 > 100_000


def test_full_sync_is_used_where_it_exists_and_only_its_absence_is_forgiven(monkeypatch):
    calls, faults = [], [None, errno.ENOTSUP, errno.EIO]

    def control(*arguments):
        calls.append(arguments)
        if fault := faults.pop(0):
            raise OSError(fault, os.strerror(fault))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append("fsync"))
    platform.sync(7)
    platform.sync(8)
    with pytest.raises(OSError, match="Input/output"):
        platform.sync(9)
    assert calls == [(7, 51), (8, 51), "fsync", (9, 51)]

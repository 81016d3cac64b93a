import sqlite3
from types import SimpleNamespace

import psutil
import pytest

from turnkeeper.daemon.cli.commands.doctor.machine import examine_storage


@pytest.mark.parametrize(("version", "advised"), [((3, 31, 1), True), ((3, 34, 1), False)])
def test_old_sqlite_is_a_problem(tmp_path, monkeypatch, version, advised):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    assert bool(next(examine_storage(tmp_path)).fix) == advised


@pytest.mark.parametrize(("folder", "warned"), [("shared/new/state", True), ("shared/disk/state", False)])
def test_state_folder_on_nfs_gets_a_warning(tmp_path, monkeypatch, folder, warned):
    kinds = {"/": "ext4", f"{tmp_path}/shared": "nfs4", f"{tmp_path}/shared/disk": "xfs"}
    mounts = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert any("is on nfs4" in finding.text for finding in examine_storage(tmp_path / folder)) == warned

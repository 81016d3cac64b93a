"""Going through, and removing, a folder of many files."""

import os

import psutil
import pytest

from turnkeeper.daemon.git.checkout_files import remove_tree
from turnkeeper.daemon.system.large_folders import stats, unlink_files


@pytest.fixture
def tree(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").touch()
    for number in range(50):
        (folder := tmp_path / "tree" / str(number) / "inner").mkdir(parents=True)
        (folder / "file").touch()
        (folder / "link").symlink_to(outside)
        os.mkfifo(folder / "pipe")
    return tmp_path / "tree"


def test_each_entry_is_found_once_and_no_link_is_followed(tree):
    found = list(stats(tree, tree / "missing", tree / "0/inner/link", skipped={f"{tree}/0"}))
    assert len(found) == len({one.st_ino for one in found}) == 1 + 49 * 5 + 1


def test_removal_follows_no_link_and_leaves_no_descriptor_open(tree):
    before = psutil.Process().num_fds()
    unlink_files(tree)
    assert not [name for _, _, names in os.walk(tree) for name in names]
    remove_tree(tree)
    assert not tree.exists() and (tree.parent / "outside/kept").exists()
    assert psutil.Process().num_fds() <= before

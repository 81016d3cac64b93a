"""Nothing public that a release had has gone, and nothing that it had demands more of its callers."""

import sys

import pytest
from compatibility.releases import RELEASES, list_surface

#: An internal decorator that two public modules of 0.1.0 imported. It is now called `fast_frozen`.
KNOWN_GONE = {"python protocol.events.light", "python providers.interface.light"}

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return set(list_surface(sys.executable, tmp_path_factory.mktemp("surface")).splitlines())


def released(release):
    return set((release / "surface.txt").read_text().splitlines())


@each_release
def test_nothing_public_has_gone(today, release):
    gone = sorted(line for line in released(release) - today - KNOWN_GONE if " requires " not in line)
    assert not gone, "\n".join(gone)


@each_release
def test_nothing_old_has_a_new_requirement(today, release):
    old = released(release)
    added = sorted(line for line in today - old if line.partition(" requires ")[0] in old)
    assert not added, "\n".join(added)

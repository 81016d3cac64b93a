import pytest

from support.worktrees import new_repository


@pytest.fixture
def repository(tmp_path):
    return new_repository(tmp_path / "repository")

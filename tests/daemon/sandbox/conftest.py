import pytest

from support import sandboxes


@pytest.fixture
def yard(tmp_path):
    with sandboxes.yard(tmp_path) as running:
        yield running

import pytest

from support.puppets import staged


@pytest.fixture
async def stage(tmp_path):
    async with staged(tmp_path) as playing:
        yield playing

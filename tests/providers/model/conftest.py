import pytest

from support.built_in import Rig


@pytest.fixture(params=["anthropic", "openai", "responses"])
def api(request):
    return request.param


@pytest.fixture
def rig(tmp_path, api):
    with Rig(tmp_path, api) as made:
        yield made

import pytest

from support.daemon import Session
from support.editor import Editor


@pytest.fixture
def editor(daemon):
    """With a new session."""
    return Editor.at(daemon).new(daemon.project())


@pytest.fixture
def terminal(daemon, editor):
    """The editor's session, on `/rpc`."""
    return Session(daemon.connect(), editor.session, editor.project)

"""What an editor is told before it has a session."""

from support.puppets import on_mock_clock, staged
from turnkeeper.daemon.server.acp import catalog
from turnkeeper.protocol.methods import SessionDelete

pytestmark = on_mock_clock


async def test_initialize_passes_over_a_session_that_is_deleted_meanwhile(tmp_path, monkeypatch):
    async def list_then_delete(request):
        found, cursor = await listing(request)
        assert [session.session_id for session in found] == [stage.id]
        await stage.sessions.delete(SessionDelete(stage.id))
        return found, cursor

    async with staged(tmp_path) as stage:
        listing = stage.sessions.describe.listing
        monkeypatch.setattr(stage.sessions.describe, "listing", list_then_delete)
        reply = await catalog.introduction(stage.sessions, "puppet")
    assert reply["agentCapabilities"]["promptCapabilities"]["image"] is False

"""A login inside a sandbox and the user's own, kept in step."""

import json
import os

import pytest
import trio
import trio.testing

from turnkeeper.providers.confinement import Login
from turnkeeper.providers.sandbox.logins import SharedLogin

FIRST = {"oauth": {"refreshToken": "r1", "expiresAt": 1, "server": "https://a.example"}, "key": "k"}


def tokens(refresh, **more):
    return FIRST | {"oauth": FIRST["oauth"] | {"refreshToken": refresh, **more}}


class Pair:
    def __init__(self, root, name="box"):
        self.folder, self.outer = root / name, root / "login.json"
        (self.folder / "home").mkdir(parents=True)
        self.inner = self.folder / "home/.agent/login.json"
        self.outer.write_text(json.dumps(FIRST))
        self.synchronise()

    def shared(self):
        login = Login(str(self.outer), ".agent/login.json", ["oauth.*Token", "oauth.expiresAt"])
        return SharedLogin(login, str(self.folder))

    def synchronise(self, **options):
        """Each time by a new object, as after a crash."""
        self.shared().synchronise(**options)


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path)


def read(path):
    return json.loads(path.read_text())


def test_refresh_on_either_side_reaches_the_other_and_a_second_sandbox(tmp_path, pair):
    other = Pair(tmp_path, "other")
    for number, side in enumerate([pair.inner, pair.outer, other.inner], 2):
        side.write_text(json.dumps(new := tokens(f"r{number}", expiresAt=number)))
        for one in (pair, other, pair):
            one.synchronise()
        assert [read(path) for path in (pair.inner, pair.outer, other.inner)] == [new] * 3
    assert pair.outer.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(tokens("r1", server="https://evil.example") | {"key": "!command", "more": 1}),
        json.dumps(tokens("")),
        json.dumps(tokens({"a": 1})),
        json.dumps(tokens("r1", expiresAt=float("nan"))),
        "{}",
        '{"oauth": {"refre',
        "[" * 100_000,
    ],
    ids=range(7),
)
def test_nothing_but_new_tokens_travels_outwards(pair, text):
    pair.inner.write_text(text)
    pair.synchronise()
    assert read(pair.outer) == FIRST


@pytest.mark.parametrize("trap", ["file", "folder", "pipe"])
def test_link_or_pipe_in_the_sandboxs_home_leads_nowhere(tmp_path, pair, trap):
    (victim := tmp_path / "victim/login.json").parent.mkdir()
    victim.write_text(text := json.dumps(tokens("secret")))
    pair.inner.unlink()
    if trap == "folder":
        pair.inner.parent.rmdir()
        pair.inner.parent.symlink_to(victim.parent)
    else:
        os.mkfifo(pair.inner) if trap == "pipe" else pair.inner.symlink_to(victim)
    pair.synchronise(leaving=True)
    assert victim.read_text() == text and read(pair.outer) == FIRST


def test_last_refresh_is_kept_and_no_login_is_left_inside(pair):
    pair.inner.write_text(json.dumps(tokens("r2")))
    pair.synchronise(leaving=True)
    assert read(pair.outer) == tokens("r2") and not pair.inner.exists()


@pytest.mark.parametrize("outside", [FIRST | {"key": "new"}, tokens("")], ids=["another field", "blanked"])
def test_refresh_inside_survives_a_write_outside_at_the_same_moment(pair, outside):
    pair.inner.write_text(json.dumps(tokens("r2")))
    pair.outer.write_text(json.dumps(outside))
    pair.synchronise()
    assert read(pair.outer) == read(pair.inner) == tokens("r2") | {"key": outside["key"]}


def test_login_that_is_blanked_outside_does_not_come_back(pair):
    pair.outer.write_text(json.dumps(tokens("")))
    pair.synchronise()
    assert read(pair.outer) == read(pair.inner) == tokens("")


@pytest.mark.trio
async def test_refresh_travels_without_waiting_for_a_timer(tmp_path, pair, mock_clock):
    other = Pair(tmp_path, "other")
    async with trio.open_nursery() as nursery:
        for one in (pair, other):
            nursery.start_soon(one.shared().keep_in_step)
        for number, side in enumerate([pair.inner, pair.outer, other.inner], 2):
            side.write_text(json.dumps(new := tokens(f"r{number}")))
            for _ in range(5):
                await trio.testing.wait_all_tasks_blocked(0.01)
                mock_clock.jump(0.01)
            assert [read(path) for path in (pair.inner, pair.outer, other.inner)] == [new] * 3
        nursery.cancel_scope.cancel()


def test_signing_out_holds_inside(pair):
    pair.outer.unlink()
    pair.synchronise()
    assert not pair.inner.exists() and not pair.outer.exists()


@pytest.mark.parametrize("written", ["", "r1"])
def test_tokens_that_are_blanked_or_put_back_inside_give_way_to_the_users(pair, written):
    pair.outer.write_text(json.dumps(tokens("r2")))
    pair.synchronise()
    pair.inner.write_text(json.dumps(tokens(written)))
    pair.synchronise()
    assert read(pair.inner) == read(pair.outer) == tokens("r2")

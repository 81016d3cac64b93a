"""`attach` and `export` on long sessions."""

import json

from support.daemon import prompt


def test_attach_shows_the_end_of_a_long_history_and_how_to_see_the_rest(own_daemon):
    session = own_daemon.session()
    session.run(["say", "first words"], ["say", "x\n", 600_000, False])
    session.run("last words")
    shown = own_daemon.cli("attach", session.id).stdout
    assert "first words" not in shown and "<last words>" in shown
    assert f"earlier events are left out. See them with: turnkeeper logs {session.id}" in shown
    assert "first words" in own_daemon.cli("attach", "--all", session.id).stdout
    assert json.loads(own_daemon.cli("attach", "--json", session.id).stdout.partition("\n")[0])["seq"] == 1


def test_export_writes_through_a_link_keeps_the_mode_and_takes_a_device(own_daemon, tmp_path):
    session = own_daemon.session()
    session.run("héllo")
    (real := tmp_path / "real.jsonl").touch(0o640)
    (tmp_path / "link.jsonl").symlink_to(real)
    own_daemon.cli("export", session.id, "--output", "link.jsonl")
    assert [json.loads(line) for line in real.read_text().splitlines()][1]["prompt"] == prompt("héllo")
    assert real.stat().st_mode & 0o777 == 0o640
    assert "> héllo" in own_daemon.cli("export", session.id, "--output", "/dev/stdout").stdout

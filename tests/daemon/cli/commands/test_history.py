"""`attach` and `export` on long sessions."""

import json

from support.daemon import prompt


def test_attach_shows_the_end_of_a_long_history_and_how_to_see_the_rest(daemon):
    session = daemon.session()
    session.run(["say", "first words"], ["say", "x\n", 600_000, False])
    session.run("last words")
    shown = daemon.cli("attach", session.id).stdout
    assert "first words" not in shown and "<last words>" in shown
    assert f"earlier events are left out. See them with: turnkeeper logs {session.id}" in shown
    assert "first words" in daemon.cli("attach", "--all", session.id).stdout
    assert json.loads(daemon.cli("attach", "--json", session.id).stdout.partition("\n")[0])["seq"] == 1


def test_export_writes_through_a_link_keeps_the_mode_and_takes_a_device(daemon, tmp_path):
    session = daemon.session()
    session.run("héllo")
    (real := tmp_path / "real.jsonl").touch(0o640)
    (tmp_path / "link.jsonl").symlink_to(real)
    daemon.cli("export", session.id, "--output", "link.jsonl", cwd=tmp_path)
    assert [json.loads(line) for line in real.read_text().splitlines()][1]["prompt"] == prompt("héllo")
    assert real.stat().st_mode & 0o777 == 0o640
    assert "> héllo" in daemon.cli("export", session.id, "--output", "/dev/stdout").stdout

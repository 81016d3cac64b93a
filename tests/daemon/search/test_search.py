"""Searching, through a real daemon."""

import json
import random
import shutil
import sqlite3
import unicodedata
from contextlib import closing
from itertools import pairwise

import pytest

from support.daemon import PATIENCE, refusal, until
from turnkeeper.daemon.search import passages


def hits(session, query, **params):
    result = session.connection.call("session.search", query=query, wait=PATIENCE, **params)
    assert result["complete"]
    return result["hits"]


def found(session, query):
    return [(hit["kind"], hit["snippet"]) for hit in hits(session, query, sessionId=session.id)]


def index_bytes(daemon):
    return b"".join(path.read_bytes() for path in daemon.home.glob("search.db*")).lower()


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ("ガイド", "カ\u3099イト\u3099"),
        ("ガイド", "ｶﾞｲﾄﾞ"),
        ("한국어", unicodedata.normalize("NFD", "한국어")),
        ("Καλημέρα", "καλημερα"),
        ("ἀρχῇ", "αρχη"),
        ("ｐａｒｓｅ", "parse"),  # noqa: RUF001
        ("ﬁle", "file"),
    ],
)
def test_any_spelling_finds_any_other_and_is_shown_as_it_was_written(daemon, written, typed):
    for text, query in (written, typed), (typed, written):
        session = daemon.session()
        session.run(["say", f"ﬂe\u0301… {text} ｶﾞ {text}."])
        hit = hits(session, query, sessionId=session.id)[0]
        assert hit["parts"] == ["ﬂe\u0301… ", text, " ｶﾞ ", text, "."]
        assert not hits(session, "カイト", sessionId=session.id)


def test_titles_prompts_answers_commands_and_paths_are_found_whatever_is_typed(daemon):
    session = daemon.session(daemon.project(), title="Crème brûlée")
    call = {"sessionUpdate": "tool_call", "toolCallId": "c", "title": "Shell", "rawOutput": "outputword"}
    session.project.plan(
        [
            [
                "update",
                {"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": "musing"}},
            ],
            ["update", call | {"rawInput": {"command": ["rm", "-rf", "build_cache"]}}],
            ["file", "almond.md", "contentword"],
            ["say", "解析器を修正しました \x1b[31m\x02 the marzi"],
            ["await_file", "proceed"],
            ["say", "pan is done"],
        ]
    )
    turn = session.start("Bake (quickly) OR NOT at all")
    first_chunk = session.wait("message", role="agent")
    assert found(session, "marzi") and not found(session, "marzipan")
    session.project.proceed()
    session.ended(turn)

    (hit,) = hits(session, "MARZIPAN done")
    assert (hit["sessionId"], hit["seq"], hit["time"]) == (
        session.id,
        first_chunk["seq"],
        first_chunk["time"],
    )
    assert hit["parts"] == ["解析器を修正しました \x1b[31m the ", "marzipan", " is ", "done", ""]
    assert hits(session, "修正")[0]["parts"][:2] == ["解析器を", "修正"] and not found(session, "正修")
    assert (
        found(session, "mar bak") == []
        and len(found(session, "qui")) == len(found(session, "build_cac")) == 1
    )
    assert found(session, "creme BRUL") == [("title", "Crème brûlée")]
    assert found(session, "NOT (bake* OR") == [("prompt", "Bake (quickly) OR NOT at all")]
    assert found(session, "almond.md") == [("tool", "Write almond.md")]
    assert found(session, '"marzipan is"') and not found(session, '"is marzipan"') + found(session, '"marzi"')
    for query in (
        "musing",
        "outputword",
        "contentword",
        "",
        " ",
        '"',
        "*",
        "\0",
        "text:x",
        "NEAR(a b)",
        "a-^+'",
    ):
        assert found(session, query) == []
    assert not hits(session, "marzipan", provider="demo") and not hits(
        session, "marzipan", within=["/nowhere"]
    )
    assert hits(session, "marzipan done", since=hit["time"], within=[str(daemon.folder)]) == [hit]
    assert refusal(hits, session, "x" * 1001)[0] == "invalid_params"

    shown = daemon.cli("search", "rm", "-rf", "build_cache").stdout.splitlines()
    assert shown[0] == f"{session.id}  Crème brûlée" and shown[1].endswith(
        "  tool    Shell rm -rf build_cache"
    )
    assert "␛[31m" in daemon.cli("search", "marzipan").stdout
    assert json.loads(daemon.cli("search", "--json", "marzipan", "done").stdout) == [hit]
    session.call("session.rename", title="Nougat")
    assert found(session, "nougat") and not found(session, "creme")


def test_session_with_many_hits_does_not_crowd_out_the_others(daemon):
    older, newer = daemon.session(), daemon.session()
    older.run("praline")
    call = {"sessionUpdate": "tool_call", "status": "completed", "title": "praline"}
    newer.run(*(["update", call | {"toolCallId": str(n)}, False] for n in range(2100)))
    assert [hit["sessionId"] for hit in hits(older, "praline")] == [newer.id] * 3 + [older.id] * 2
    page = newer.call("session.search", query="praline", limit=10)
    assert (len(page["hits"]), page["more"]) == (10, True)


@pytest.mark.parametrize("seed", range(3))
def test_every_pair_of_words_is_in_a_passage_however_a_message_is_cut(seed):
    rng = random.Random(seed)
    words = [f"w{n}" for n in range(12_000)]
    text, finished, unfinished, start = " ".join(words), [], None, 0
    while start < len(text):
        events = []
        for _ in range(rng.randint(1, 4)):
            chunk = {
                "type": "text",
                "text": text[start : (start := start + rng.choice([1, 7, 5000, 20_000]))],
            }
            event = {"type": "message", "time": 1, "role": "agent", "messageId": "m", "content": chunk}
            events += (start, json.dumps(event).encode()), (start, b'{"damaged')
        *whole, unfinished = passages.passages(events, unfinished)
        finished += whole
    pairs = {pair for one in [*finished, unfinished] for pair in pairwise(one.text.split())}
    assert len(finished) > 3 and pairs >= set(pairwise(words))


@pytest.mark.slow
def test_deleted_session_leaves_no_trace_and_a_lost_index_is_built_again(own_daemon):
    daemon, index = own_daemon, own_daemon.home / "search.db"
    kept, secret, late = daemon.session(), daemon.session(title="xylophone"), daemon.session()
    kept.run("keepsake")
    for n in range(3):
        secret.run(["say", " ".join(f"zqsecret{n}x{i}" for i in range(2000))])
        assert hits(kept, f"zqsecret{n}x1999")
    late.run("quagga")
    assert hits(kept, "quagga") and b"xylophone" in index_bytes(daemon)
    assert index.stat().st_mode & 0o777 == 0o600
    secret.call("session.delete")
    assert not hits(kept, "zqsecret0x1")
    until(lambda: not any(path.suffix == ".db-wal" for path in daemon.home.glob("search*")))
    for trace in (b"xylophone", b"secret", b"x1999", secret.id.encode()):
        until(lambda trace=trace: trace not in index_bytes(daemon))

    whole = index.read_bytes()
    for damaged in (
        None,
        b"",
        b"not a database" * 999,
        whole[:5000],
        whole[:8192] + b"\xff" * (len(whole) - 8192),
    ):
        index.unlink() if damaged is None else index.write_bytes(damaged)
        assert len(hits(kept, "keepsake")) == 2
        until(lambda: [path.name for path in daemon.home.glob("search*")] == ["search.db"])

    # An older journal is restored, and then a session is deleted while the index is out of reach.
    kept.connection.call("daemon.backup", path=str(backup := daemon.folder / "backup"))
    kept.run("unbacked")
    assert hits(kept, "unbacked")
    daemon.stop()
    shutil.copy(backup, daemon.home / "journal.db")
    stale = index.read_bytes()
    daemon.start().attach(late).call("session.delete")
    daemon.stop()
    index.write_bytes(stale)
    kept = daemon.start().attach(kept)
    until(lambda: b"quagga" not in index.read_bytes() and b"unbacked" not in index.read_bytes())
    assert len(hits(kept, "keepsake")) == 2

    daemon.stop()
    with closing(sqlite3.connect(index)) as database:
        database.execute("PRAGMA user_version = 99")
    newer = index.read_bytes()
    reason, message = refusal(daemon.start().connect().call, "session.search", query="keepsake")
    assert reason == "storage_failed" and "newer Turnkeeper" in message and index.read_bytes() == newer

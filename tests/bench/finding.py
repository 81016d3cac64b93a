"""Measures search, listing, `usage`, `report` and pruning in a large journal.

Name some of the functions to run only those. `--keep FOLDER` keeps the journals for the next run.
"""

import itertools
import json
import random
import re
import shutil
import sqlite3
import string
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

from bench.isolation import quiet_sessions, report, run, stop
from bench.rigs import Turnkeeper
from bench.scale import milliseconds
from support.daemon import PATIENCE, prompt

SESSIONS, EVENTS_EACH, DAY = 2_000 if "--quick" in sys.argv else 10_000, 100, 86_400
_random = random.Random(0)
#: As in prose, the nth word is used about 1/n times as often as the first.
WORDS = ["".join(_random.choices(string.ascii_lowercase, k=_random.randint(3, 9))) for _ in range(50_000)]
_FREQUENCIES = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
_COPIED = {
    "sessions": "NULL, ?1, provider, cwd, key, fingerprint, worktree, json_set(profile, '$.id', ?1)",
    "snapshots": "?1, label, dormant, activity, batch",
    "landmarks": "?1, kind, name, seq",
}


def _prose(count):
    return " ".join(_random.choices(WORDS, cum_weights=_FREQUENCIES, k=count))


def _reworded(body):
    event = json.loads(body)
    if event["type"] == "message":
        event["content"]["text"] = _prose(40)
    elif event["type"] == "tool":
        event["title"] = _prose(6)
    elif "prompt" in event:
        event["prompt"][0]["text"] = _prose(20)
    return json.dumps(event, separators=(",", ":"))


def _original(rig, last_prompt):
    id = rig.create(line := rig.connect())
    for text in itertools.cycle(["tools 5", "paced 5 50"]):
        if line.call("session.get", sessionId=id)["lastSeq"] >= EVENTS_EACH - 5:
            break
        run(line, id, text)
    run(line, id, last_prompt)
    line.call("session.suspend", sessionId=id)
    return id


def _copy(database, original, age):
    id = f"{_random.getrandbits(48):012x}"
    for table, columns in _COPIED.items():
        key = "id" if table == "sessions" else "session"
        database.execute(
            f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE {key} = ?2", (id, original)
        )
    sql = """
        INSERT INTO summaries
        SELECT (SELECT max(number) FROM sessions), active - ?, turn, job_is_open, ending, failed
        FROM summaries JOIN sessions USING (number) WHERE id = ?
    """
    database.execute(sql, (age, original))
    events = database.execute("SELECT seq, body FROM events WHERE session = ?", [original]).fetchall()
    database.executemany("INSERT INTO events VALUES (?, ?, ?)", [(id, n, _reworded(e)) for n, e in events])


def _spending(sessions):
    """Over a year, each session has worked for two hours."""
    for _ in range(sessions):
        start = int(time.time() - _random.random() * 365 * DAY) // 900
        where = _random.choice(["claude", "codex"]), f"/src/{_random.randrange(50)}", "USD"
        yield from ((900, (start + n) * 900, *where, 9000, 900, 0.1, 1) for n in range(8))
        yield DAY, start // 96 * DAY, *where, 72_000, 7200, 0.8, 8


def _build(rig, count):
    """Copies of two real sessions in new words, and a few jobs. A tenth have failed, and half are old."""
    completed, failed, line = _original(rig, "echo"), _original(rig, "limited"), rig.connect()
    for _ in range(count // 100):
        line.call("job.start", sessionId=(id := rig.create(line)), prompt=prompt("tools 50"), until="true")
        line.call("job.wait", sessionId=id)
        line.call("session.suspend", sessionId=id)
    rig.daemon.stop()
    with closing(sqlite3.connect(rig.daemon.home / "journal.db")) as database, database:
        for number in range(count - 2):
            _copy(database, completed if number % 10 else failed, 60 * DAY * (number < count // 2))
        database.execute("UPDATE sessions SET cwd = '/rare' WHERE number % 1000 = 3")
        database.executemany("REPLACE INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", _spending(count))
        (events,) = database.execute("SELECT count(*) FROM events").fetchone()
    rig.start()
    began, line = time.monotonic(), rig.connect()
    while not line.call("session.search", query="", wait=60)["complete"]:
        pass
    print(f"{count:,} sessions, {events:,} events: indexed in {time.monotonic() - began:.1f} s")


@contextmanager
def stored(parent, count):
    if not (whole := parent / str(count) / "whole").exists():
        shutil.rmtree(whole.parent, ignore_errors=True)
    with Turnkeeper(whole.parent, cancel_grace=2) as rig:
        if not whole.exists():
            _build(rig, count)
            whole.touch()
        yield rig


def searching(few, many):
    line, common, rare = many.connect(), WORDS[0], WORDS[-1]
    for name, params in {
        "the commonest word": {"query": common},
        "a rare word": {"query": rare},
        "a missing word": {"query": "marzipancake"},
        "the commonest word and a rare one": {"query": f"{common} {rare}"},
        "five common words": {"query": " ".join(WORDS[:5])},
        "the start of the commonest word": {"query": common[:3]},
        "a rare phrase of common words": {"query": f'"{" ".join(WORDS[:5])}"'},
        "the commonest word, --since": {"query": common, "since": time.time() - DAY},
        "the commonest word, --here, in 10 sessions far apart": {"query": common, "within": ["/rare"]},
    }.items():
        before = many.cpu()
        took = milliseconds(lambda: line.call("session.search", **params), 15)  # noqa: B023
        cpu = 1000 * (many.cpu() - before) / 15
        print(f"Search for {name}: {took:.0f} ms, and {cpu:.0f} of CPU; the target is 100")


def commands(few, many):
    def tab(begun):
        words = {"COMP_WORDS": f"turnkeeper logs {begun}", "COMP_CWORD": "2"}
        return {"_TURNKEEPER_COMPLETE": "bash_complete", **words}

    for name, arguments, env in [
        ("ls --failed", ["ls", "--failed"], {}),
        ("daemon status", ["daemon", "status"], {}),
        ("Completing an ID", [], tab("")),
        ("Completing an ID from its start", [], tab("a")),
    ]:
        times = {few: [], many: []}
        for rig in [few, many] * 15:
            began = time.monotonic()
            rig.daemon.cli(*arguments, env=rig.daemon.env | env).check_returncode()
            times[rig].append(1000 * (time.monotonic() - began))
        small, large = map(median, times.values())
        print(f"{name}: {large:.0f} ms, {large / small:.2f} times that of 10 sessions; the target is 1.5")


def reporting(few, many):
    assert f"{SESSIONS // 100} jobs" in many.daemon.cli("report").stdout
    for name, target in {
        "report": 500,
        "usage": 300,
        "usage --by day": 300,
        "usage --by repository": 300,
    }.items():
        took = milliseconds(lambda: many.daemon.cli(*name.split()).check_returncode())  # noqa: B023
        print(f"{name}: {took:.0f} ms; the target is {target}")


def _peak_megabytes(rig, *arguments):
    """From the command's own high-water mark. Its `ru_maxrss` would start at this process's size."""
    argv, peak = [*rig.daemon.command, *arguments], 0
    with subprocess.Popen(argv, env=rig.daemon.env, stdout=subprocess.PIPE) as command:
        while command.stdout.read1(4096):
            status = Path(f"/proc/{command.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
    assert command.returncode == 0
    return peak / 1000


def streaming(few, many):
    for form in (["ls", "--all"], ["ls", "--all", "--json"]):
        half, whole = _peak_megabytes(many, *form, "--since", "1d"), _peak_megabytes(many, *form)
        print(f"{' '.join(form)}: at most {half:.1f} MB for 5,000 sessions, and {whole:.1f} MB for 10,000")


def indexing(few, many):
    line = many.connect()

    def cpu_once_indexed():
        assert line.call("session.search", query="", wait=60)["complete"]
        return many.cpu()

    for text in ("prose 50000", "chunks 50000", "tools 5000"):
        session, flood, index = many.open(), 0, 0
        for _ in range(11):
            before = cpu_once_indexed()
            # Lock the index, so that none of the indexing is counted as part of the flood.
            with closing(sqlite3.connect(many.daemon.home / "search.db", timeout=PATIENCE)) as database:
                database.execute("BEGIN IMMEDIATE")
                list(session(text))
                between = many.cpu()
            flood, index = flood + between - before, index + cpu_once_indexed() - between
        print(
            f"{text}: {flood / 11:.3f} CPU s, to which indexing adds {index / flood:.1%}; the target is 10%"
        )


def pruning(few, many):
    def megabytes(name):
        return sum(path.stat().st_size for path in many.daemon.home.glob(f"{name}*")) / 1e6

    def stops_until(condition):
        meanwhile = itertools.takewhile(lambda _: not condition(), itertools.cycle(quiet))
        return [stop(many, line, starter, id) for line, id in meanwhile]

    (many.folder / "whole").unlink()
    quiet = quiet_sessions(many, starter := many.connect())
    journal, index, began = megabytes("journal.db"), megabytes("search.db"), time.monotonic()
    argv = [*many.daemon.command, "prune", "--older-than", "30d"]
    with subprocess.Popen(argv, env=many.daemon.env, stdout=subprocess.PIPE, text=True) as command:
        stops = stops_until(lambda: command.poll() is not None)
        print(f"{command.stdout.readline().strip()} {time.monotonic() - began:.0f} s")
    # A large index is rewritten after the command has returned.
    deadline = time.monotonic() + 5 * PATIENCE
    stops += stops_until(lambda: megabytes("search.db") < 0.75 * index or time.monotonic() > deadline)
    report("pruning", many, stops)
    for name, before in (("journal.db", journal), ("search.db", index)):
        print(f"{name} went from {before:.0f} to {megabytes(name):.0f} MB")


if __name__ == "__main__":
    measures = [searching, commands, reporting, streaming, indexing, pruning]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(
            sys.argv[sys.argv.index("--keep") + 1] if "--keep" in sys.argv else temporary
        ).absolute()
        with stored(folder, 10) as small_rig, stored(folder, SESSIONS) as large_rig:
            for measure in [measure for measure in measures if measure.__name__ in sys.argv] or measures:
                measure(small_rig, large_rig)

"""Measures the daemon at a usual size and at ten times that. Name some of the functions to run only those."""

import itertools
import json
import multiprocessing
import random
import select
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median, quantiles

import psutil

from bench.rigs import Turnkeeper
from support.daemon import prompt
from turnkeeper.daemon import config
from turnkeeper.daemon.policy.judge import Judge
from turnkeeper.daemon.policy.request import PolicyRequest
from turnkeeper.protocol.events import Call

STOPS = 100 if "--quick" in sys.argv else 300


@contextmanager
def daemon(**supervision):
    with tempfile.TemporaryDirectory() as folder, Turnkeeper(Path(folder), **supervision) as rig:
        yield rig


def milliseconds(function, runs=15):
    def once():
        began = time.monotonic()
        function()
        return 1000 * (time.monotonic() - began)

    return median(once() for _ in range(runs))


def compare(row, figure, most):
    print(f"{row}: {figure:.1f}; the target of {most} is {'met' if figure <= most else 'MISSED'}")


def events(line):
    while True:
        yield from line.receive().get("params", {}).get("events", ())


def wait_for(line, type):
    return next(event for event in events(line) if event["type"] == type)


def _follow(rig, ids, report):
    """In a process of its own: checks that every session's every chunk comes, and notes how late."""
    line, expected, delays, heard = rig.connect(), {}, [], {}
    for id in ids:
        line.send("session.subscribe", sessionId=id)
    began = None
    while True:
        if report.poll() and not (began := report.recv()):
            assert min(heard.get(id, 0) for id in ids) > time.monotonic() - 5, "a session is starved"
            return report.send([1000 * seconds for seconds in (median(delays), max(delays))])
        params = line.receive().get("params", {})
        for event in params.get("events", ()):
            assert not event.get("forced"), "an agent that had stopped was killed"
            for chunk in event["content"]["text"].split(",")[:-1] if event["type"] == "message" else ():
                number, _, sent = chunk.partition("@")
                assert int(number) == expected.get(event["turnId"], 0), "a chunk was lost"
                expected[event["turnId"]], heard[params["sessionId"]] = int(number) + 1, time.monotonic()
                if began and float(sent) > began:
                    delays.append(time.monotonic() - float(sent))


def _stop_and_restart(line, id):
    (latest,) = line.call("session.history", sessionId=id, before=2**62, limit=1)["events"]
    line.call("session.subscribe", sessionId=id, after=latest["seq"])
    # After those calls, which would otherwise have sat out any stall for it.
    time.sleep(random.uniform(0.03, 0.09))
    began = time.monotonic()
    line.send("turn.cancel", sessionId=id)
    wait_for(line, "turn.cancelling")
    took = 1000 * (time.monotonic() - began)
    line.call("turn.start", sessionId=id, prompt=prompt("paced 1000000 50"))
    line.call("session.unsubscribe", sessionId=id)
    return took


def streaming(counts=(20, 200)):
    for count, flood in itertools.product(counts, (False, True)):
        with daemon(cancel_grace=2) as rig:
            line = rig.connect()
            ids = [rig.create(line) for _ in range(count)]
            flooder, (report, reporter) = rig.create(line), multiprocessing.Pipe()
            follower = multiprocessing.get_context("fork").Process(target=_follow, args=(rig, ids, reporter))
            follower.start()
            for id, text in [(id, "paced 1000000 50") for id in ids] + [(flooder, "flood")] * flood:
                line.call("turn.start", sessionId=id, prompt=prompt(text))
            time.sleep(2)
            report.send(began := time.monotonic())
            cpu = rig.cpu()
            stops = [_stop_and_restart(line, ids[number % count]) for number in range(STOPS)]
            load = 100 * (rig.cpu() - cpu) / (time.monotonic() - began)
            report.send(None)
            assert report.poll(30), "the follower failed"
            delay, worst = report.recv()
            slow = quantiles(stops, n=100, method="inclusive")[-1]
            flooded = line.call("session.get", sessionId=flooder)["lastSeq"] > 20
            assert flooded == flood, "the flood is starved"
            print(
                f"{count} sessions{' and a flood' * flood}: {load:.0f}% CPU, delay {delay:.1f} ms, worst "
                f"{worst:.0f}; Stop acknowledged in {median(stops):.1f} ms, p99 "
                f"{slow:.1f}; shutdown {milliseconds(rig.daemon.stop, 1) / 1000:.1f} s"
            )
            if count == 200:
                compare(f"200 sessions{' and a flood' * flood}, Stop's 99th percentile, ms", slow, 50)


def subscribers():
    costs = {}
    for count in (1, 10, 100):
        with daemon() as rig:
            line, sockets = rig.connect(), [rig.websocket() for _ in range(count)]
            id = rig.create(line)
            for socket in sockets:
                request = {"jsonrpc": "2.0", "method": "session.subscribe", "params": {"sessionId": id}}
                socket.send(json.dumps(request))
            time.sleep(0.5)  # Subscribing is not what is measured.
            cpu = rig.cpu()
            line.call("turn.start", sessionId=id, prompt=prompt("paced 250 25"))
            reading = list(sockets)
            while reading:
                for socket in select.select(reading, [], [])[0]:
                    socket.read(None)
                    if socket.received and "turn.ended" in socket.received[-1]:
                        reading.remove(socket)
            cpu = rig.cpu() - cpu
            assert all("".join(socket.received).count("@") == 250 for socket in sockets), "a chunk was lost"
            costs[count] = cost = 1000 * cpu / 250
            print(f"{count} subscribers: {cost:.2f} ms of CPU a chunk")
    compare("CPU for a chunk with 100 subscribers, to that with one", costs[100] / costs[1], 3)


def fill(journal, id, sessions, total):
    """Copies of a real session, and in the session itself a real message again and again."""
    with closing(sqlite3.connect(journal)) as database, database:
        (body,) = database.execute("""SELECT body FROM events WHERE body LIKE '%"message"%'""").fetchone()
        (last,) = database.execute("SELECT max(seq) FROM events").fetchone()
        copies = {
            "sessions": ("NULL, ?, provider, cwd, key, fingerprint, worktree, profile", "id"),
            "snapshots": ("?, label, dormant, activity, batch", "session"),
            "events": ("?, seq, body", "session"),
            "landmarks": ("?, kind, name, seq", "session"),
        }
        for table, (columns, key) in copies.items():
            sql = f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE {key} = ?"
            database.executemany(sql, ((f"{number:012x}", id) for number in range(sessions - 1)))
        rest = body.partition(",")[2]
        rows = ((id, seq, f'{{"seq":{seq},{rest}') for seq in range(last + 1, total + 1))
        database.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)


def _stored(rig, sessions, total):
    session = rig.open()
    list(session("echo"))
    rig.daemon.stop()
    fill(rig.daemon.home / "journal.db", id := session.id, sessions, total)
    starts = []
    for _ in range(5):
        rig.daemon.stop()
        starts.append(milliseconds(rig.start, 1))
    line, session = rig.connect(), rig.open(id)
    listing = milliseconds(lambda: line.call("session.list"))
    command = milliseconds(lambda: rig.daemon.cli("ls").check_returncode(), 5)
    lookup = milliseconds(lambda: line.call("session.list", name="no such title"))
    page = milliseconds(lambda: line.call("session.history", sessionId=id, before=total + 1, limit=200))
    turn = milliseconds(lambda: list(session("echo")))
    began = time.monotonic()
    line.send("session.subscribe", sessionId=id)
    assert all(event["seq"] == seq for seq, event in zip(range(1, total + 1), events(line), strict=False))
    print(
        f"{sessions:,} sessions, one of {total:,} events: start-up {median(starts):.0f} ms, session.list "
        f"{listing:.1f} ms, ls {command:.0f} ms, by title {lookup:.1f} ms, "
        f"latest page {page:.1f} ms, turn {turn:.1f} ms, "
        f"catch-up {total / (time.monotonic() - began):,.0f} events a second"
    )


def storage():
    for sessions, total in [(1_000, 100_000), (10_000, 1_000_000)]:
        with daemon() as rig:
            _stored(rig, sessions, total)


def recovery():
    with daemon(cancel_grace=2, kill_grace=2) as rig:
        line = rig.connect()
        start = milliseconds(lambda: rig.create(line), 5)
        line.call("session.subscribe", sessionId=(id := rig.create(line)))

        def interrupt():
            line.send("turn.start", sessionId=id, prompt=prompt("hang"), ifBusy="interrupt")
            wait_for(line, "message")

        interrupt()
        took = milliseconds(interrupt, 5)
        print(f"Ignored Stop to the next chunk: {took:.0f} ms, of which grace 2000 and start {start:.0f}")


def restart():
    with daemon() as rig:
        line, times = rig.connect(), []
        ids = [rig.create(line) for _ in range(50)]
        for id in ids:
            line.call("turn.start", sessionId=id, prompt=prompt("paced 1000000 50"))
        for _ in range(5):
            time.sleep(2)
            rig.daemon.kill()
            rig.start()
            ready, line, waiting = time.monotonic(), rig.connect(), set(ids)
            for session in line.call("session.list")["sessions"]:
                line.send("session.subscribe", sessionId=session["sessionId"], after=session["lastSeq"])
            while waiting:
                params = line.receive().get("params", {})
                for event in params.get("events", ()):
                    if float(event["content"]["text"].split(",")[-2].partition("@")[2]) > ready:
                        waiting.discard(params["sessionId"])
            times.append(1000 * (time.monotonic() - ready))
        print(f"50 turns after kill -9: all live {median(times):.0f} ms after ready, worst {max(times):.0f}")


def waiting_jobs():
    with daemon() as rig:
        line = rig.connect()
        for _ in range(1000):
            line.call(
                "job.start", sessionId=(id := rig.create(line)), prompt=prompt("limited"), onLimit="wait"
            )
            while line.call("session.get", sessionId=id)["process"]:
                time.sleep(0.005)
        time.sleep(10)
        before = rig.cpu()
        time.sleep(30)
        share, processes = (rig.cpu() - before) / 30, len(psutil.Process(rig.daemon.process.pid).children())
        print(f"1,000 waiting jobs: {share:.3%} CPU, {rig.memory():.0f} MB, {processes} child processes")


def pending_jobs():
    with daemon() as rig:
        line = rig.connect()
        line.call(
            "job.start", sessionId=(first := rig.create(line)), prompt=prompt("limited"), onLimit="wait"
        )
        for _ in range(1000):
            line.call("job.start", sessionId=(id := rig.create(line)), prompt=prompt("next"), after=[first])
            while line.call("session.get", sessionId=id)["process"]:
                time.sleep(0.005)
        time.sleep(5)
        before = rig.cpu()
        time.sleep(30)
        print(f"1,000 jobs that wait for another: {(rig.cpu() - before) / 30:.3%} CPU, {rig.memory():.0f} MB")


def rules():
    conditions = {"command": "tool{} run *", "path": "folder{}/**/*.key"}
    short = "cd src && grep -rn pattern lib docs | sort | head -20 > out.txt"
    lines = {
        "a short line": short,
        "10 KB of here-document": "cat > notes.md <<'EOF'\n"
        + "Some words, in a line of $text.\n" * 312
        + "EOF",
        "10 KB of paths": "git add "
        + " ".join(f"src/package{n % 20}/some_module_{n}.py" for n in range(310)),
        "10 KB of commands": "; ".join(
            f"grep -rn pattern{n} lib docs | head -20 > out.txt" for n in range(200)
        ),
    }
    for action, (key, pattern) in itertools.product(("allow", "deny"), conditions.items()):
        with tempfile.TemporaryDirectory() as folder:
            entries = (
                f'[[rules]]\naction = "{action}"\n{key} = "{pattern.format(n)}"\n' for n in range(1000)
            )
            (file := Path(folder, "config.toml")).write_text("".join(entries))
            judge = Judge(config.load_file(file).safeguards.rules, "ask")
            for name, line in lines.items():
                call = Call(kind="execute", raw_input={"command": line})
                took = milliseconds(lambda: judge.decide(PolicyRequest("p", folder, None, call)))  # noqa: B023
                print(f"1,000 rules that {action} by {key}, against {name}: {took:.2f} ms")


if __name__ == "__main__":
    measures = [streaming, subscribers, storage, recovery, restart, waiting_jobs, pending_jobs, rules]
    for measure in [measure for measure in measures if measure.__name__ in sys.argv] or measures:
        measure()

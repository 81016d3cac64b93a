"""What each translator costs a real daemon and its holder when its agent floods it with text.

The agent is this file. It answers start-up from a tape, and then repeats a real line of streamed text.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

CHUNKS, RUNS = 50_000, 7
KINDS = {"acp": "codex-acp-errors", "claude": "claude-work", "codex": "codex-work"}


def cpu_seconds(daemon):
    processes = [psutil.Process(daemon.process.pid), *daemon.holders()]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def agent(path, text_line):
    """Play the tape as far as its first order, and then flood in answer to each prompt."""
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
    for row in rows[1:]:
        if "order" in row:
            break
        if "wrote" in row:
            sys.stdin.readline()
        else:
            print(json.dumps(row["heard"]), flush=True)
    for prompt in map(json.loads, sys.stdin):
        turn = {"id": str(prompt.get("id")), "status": "completed"}
        endings = {
            None: [{"type": "result", "subtype": "success"}],
            "session/prompt": [{"id": prompt.get("id"), "result": {"stopReason": "end_turn"}}],
            "turn/start": [
                {"id": prompt.get("id"), "result": {"turn": turn}},
                {"method": "turn/completed", "params": {"turn": turn}},
            ],
        }
        if ending := endings.get(prompt.get("method")):
            sys.stdout.write((text_line + "\n") * CHUNKS)
        else:  # The daemon sets the mode.
            ending = [{"id": prompt["id"], "result": {}}]
        print(*map(json.dumps, ending), sep="\n", flush=True)


def first_text(tape):
    """The tape's first line of the agent's own text, and that text."""
    player = tapes.opened(tape)
    for row in tapes.load(tape):
        player.reports.clear()
        if "heard" in row and player.play([row]).said():
            return json.dumps(row["heard"], separators=(",", ":")), player.said()
    raise LookupError(tape)


def stream(daemon, kind, text):
    session = daemon.session(provider=f"fake-{kind}")
    before = cpu_seconds(daemon)
    assert session.run("Go") == text * CHUNKS, "text was lost"
    used = cpu_seconds(daemon) - before
    session.call("session.delete")
    return used


def measure():
    lines, config = {kind: first_text(tape) for kind, tape in KINDS.items()}, ""
    for kind, tape in KINDS.items():
        command = [sys.executable, __file__, str(tapes.FOLDER / f"{tape}.jsonl"), lines[kind][0]]
        config += f'[providers.fake-{kind}]\nkind = "{kind}"\ncommand = {json.dumps(command)}\n'
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder), config) as daemon:
        runs = [[stream(daemon, kind, lines[kind][1]) for kind in KINDS] for _ in range(RUNS)]
    medians = list(map(statistics.median, zip(*runs, strict=True)))
    for kind, cpu in zip(KINDS, medians, strict=True):
        size = len(lines[kind][0])
        print(f"{kind}: {CHUNKS:,} chunks of {size} bytes, {cpu:.2f} CPU s, {cpu / medians[0]:.2f} times ACP")


if sys.argv[1:]:
    agent(*sys.argv[1:3])
else:
    import psutil

    from support import tapes
    from support.daemon import Daemon

    measure()

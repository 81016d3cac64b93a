"""Times a quiet session's Stop beside a session or a client that does its worst. Arguments pick scenarios."""

import itertools
import multiprocessing
import random
import signal
import sys
import time
from statistics import median, quantiles

from bench.scale import daemon, fill, wait_for
from support.daemon import prompt
from turnkeeper.protocol.limits import OPEN_TOOL_CALLS, REQUESTS_IN_FLIGHT

STOPS, TARGET_MS = 100 if "--quick" in sys.argv else 300, 50
LONG = 1_500_000


def run(line, id, text):
    line.call("turn.wait", sessionId=id, **line.call("turn.start", sessionId=id, prompt=prompt(text)))


def noise(rig, line, id):
    run(line, id, "noise")


def deleting(rig, line, id):
    line.call("session.delete", sessionId=id)


def open_calls(rig, line, id):
    while True:
        run(line, id, f"leave {2 * OPEN_TOOL_CALLS}")


def failing_hooks(rig, line, id):
    with (rig.daemon.home / "config.toml").open("a") as config:
        config.write('\n[[hooks]]\ncommand = "false"\n[[hooks]]\ncommand = "no-such-program"\n')
    line.call("daemon.reload")
    while True:
        run(line, id, "echo")


def forking(rig, line, id):
    while True:
        line.call("session.delete", sessionId=line.call("session.fork", sessionId=id)["sessionId"])


def catching_up(rig, line, id):
    while True:
        line.send("session.subscribe", sessionId=id)
        while f'"seq":{LONG},' not in line.receive_text():
            pass


def full_connection(rig, line, id):
    """The Stops are sent on a connection that has all the requests in flight that it may have."""
    signal.pause()


def pauses(rig, line, id):
    """Each Stop is followed by a pause of the daemon that is longer than the grace window."""
    signal.pause()


def quiet_sessions(rig, starter):
    """A confirmed Stop waits for a quiet moment. Several sessions take turns, so as not to wait with it."""
    quiet = [(rig.connect(), rig.create(starter)) for _ in range(8)]
    for line, id in quiet:
        line.call("session.subscribe", sessionId=id)
    return quiet


def stop(rig, line, starter, id, *, pause=False):
    starter.call("turn.start", sessionId=id, prompt=prompt("paced 1000000 50"))
    wait_for(line, "turn.started")
    wait_for(line, "message")
    time.sleep(random.uniform(0, 0.02))
    began = time.monotonic()
    line.send("turn.cancel", sessionId=id)
    wait_for(line, "turn.cancelling")
    took = 1000 * (time.monotonic() - began)
    if pause:
        rig.daemon.process.send_signal(signal.SIGSTOP)
        time.sleep(2.1)
        rig.daemon.process.send_signal(signal.SIGCONT)
    return took


def report(name, rig, stops):
    time.sleep(2.5)
    assert "forced=true" not in rig.daemon.log, "an agent that had stopped was killed"
    worst = quantiles(stops, n=100, method="inclusive")[-1]
    print(
        f"{name}: {len(stops)} Stops, median {median(stops):.1f} ms, 99th percentile "
        f"{worst:.1f} ms; the target of {TARGET_MS} ms is {'met' if worst < TARGET_MS else 'MISSED'}"
    )


def measure(scenario):
    with daemon(cancel_grace=2) as rig:
        other = rig.create(starter := rig.connect())
        if scenario in (deleting, forking, catching_up):
            run(starter, other, "echo")
            rig.daemon.stop()
            fill(rig.daemon.home / "journal.db", other, 1, LONG)
            rig.start()
            starter = rig.connect()
        quiet = quiet_sessions(rig, starter)
        if scenario is full_connection:
            endless = starter.call("turn.start", sessionId=other, prompt=prompt("hang"))
            for (line, _), _ in itertools.product(quiet, range(REQUESTS_IN_FLIGHT)):
                line.send("turn.wait", sessionId=other, **endless)
        load = multiprocessing.get_context("fork").Process(target=scenario, args=(rig, rig.connect(), other))
        load.start()
        rig.callback(load.kill)
        stops = []
        for line, id in itertools.islice(itertools.cycle(quiet), 10 if scenario is pauses else STOPS):
            if not load.is_alive():
                break
            stops.append(stop(rig, line, starter, id, pause=scenario is pauses))
        assert not load.exitcode, "the load failed"
        report(scenario.__name__, rig, stops)


if __name__ == "__main__":
    scenarios = [noise, deleting, open_calls, failing_hooks, forking, catching_up, full_connection, pauses]
    for one in [one for one in scenarios if one.__name__ in sys.argv] or scenarios:
        measure(one)

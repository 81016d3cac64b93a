"""Measures the console in Chromium against a real daemon, for docs/console.md."""

import os
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from browser.stage import Console, SteadyDaemon, chromium

RUNS = 5
#: Notes each frame that takes over 50 ms, and when the last message is first on the page as Markdown.
PROBE = """
    window.stalls = [];
    new PerformanceObserver((list) => stalls.push(...list.getEntries().map((entry) => entry.duration)))
        .observe({ type: "long-animation-frame" });
    window.when = (condition) => new Promise((resolve) => {
        const observer = new MutationObserver(() => {
            if (!condition()) return;
            observer.disconnect();
            requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
        });
        observer.observe(document, { childList: true, subtree: true });
    });
    window.isRendered = () => [...document.querySelectorAll(".message")].at(-1)?.querySelector("strong");
    if (!location.hash.includes("code")) window.rendered = when(isRendered);
"""
CLICK = """() => {
    window.rendered = when(isRendered);
    document.querySelector(".row").click();
    return performance.now();
}"""
PAGE_BACK = """async () => {
    const [entries, began] = [document.querySelector(".entries"), performance.now()];
    const before = entries.children.length;
    document.querySelector(".scroller").scrollTop = 0;
    return (await when(() => entries.children.length > before)) - began;
}"""


def finish(session, *script):
    assert session.call("turn.wait", turnId=session.start(*script))["outcome"] == "completed"


def cpu_meter(page):
    """Seconds of CPU that the page's main thread has used, whatever else the machine is doing."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    return lambda: {m["name"]: m["value"] for m in devtools.send("Performance.getMetrics")["metrics"]}[
        "ThreadTime"
    ]


def cpu_by_process():
    """For each process below this one: its CPU seconds, and whether it is the daemon's or a page's."""
    found = {}
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            line = " ".join(child.cmdline())
            # Chromium draws parts of its own window, such as the address bar's list, as pages too.
            ours = "turnkeeper.daemon" in line or ("--type=renderer" in line and "webui" not in line)
            found[child.pid] = sum(child.cpu_times()[:2]), ours
    return found


def timed_opening(page, act):
    """Seconds until the last message is on the page as Markdown, and the CPU seconds: ours, and all."""
    time.sleep(1)
    before = cpu_by_process()
    began = act() or 0
    rendered = page.evaluate("rendered")
    used = [(cpu - before.get(pid, [0])[0], ours) for pid, (cpu, ours) in cpu_by_process().items()]
    return (rendered - began) / 1000, sum(cpu for cpu, ours in used if ours), sum(cpu for cpu, _ in used)


def open_once(console, session):
    page, address = console.context.new_page(), f"{console.origin}/#session={session.id}"
    loaded = timed_opening(page, lambda: page.goto(address, wait_until="commit") and None)
    page.evaluate("location.hash = ''")
    clicked = timed_opening(page, lambda: page.evaluate(CLICK))
    time.sleep(1)
    paged = page.evaluate(PAGE_BACK) / 1000
    page.close()
    return *loaded, *clicked, paged


def measure_opening(console, daemon):
    session = daemon.session(title="Long")
    session.call("session.unsubscribe")
    finish(session, ["steps", 0, 25_000])
    runs = [open_once(console, session) for _ in range(RUNS)]
    *openings, paged = map(statistics.median, zip(*runs, strict=True))
    print(f"A session of {session.get()['lastSeq']:,} events")
    for how, (wall, ours, every) in ("from the list", openings[3:]), ("in a new tab", openings[:3]):
        print(f"  {how}: {wall:.2f} s, {ours:.2f} CPU s in the page and daemon, {every:.2f} in all processes")
    print(f"  a page back: {paged:.2f} s")


def measure_flood(console, daemon, name, *script):
    session = daemon.session()
    session.call("session.unsubscribe")
    page = console.open(session)
    page.get_by_text("Ready when you are").wait_for()
    page.evaluate("stalls.length = 0")
    meter = cpu_meter(page)
    cpu, began = meter(), time.monotonic()
    finish(session, *script)
    page.locator(".note").wait_for()
    cpu, wall, longest = meter() - cpu, time.monotonic() - began, page.evaluate("Math.max(50, ...stalls)")
    print(f"{name}: {wall:.1f} s, {cpu:.1f} CPU s in the page, no frame over {longest:.0f} ms")
    page.close()


def measure():
    with (
        tempfile.TemporaryDirectory() as folder,
        SteadyDaemon(Path(folder)) as daemon,
        chromium(whole=True) as browser,
    ):
        console = Console(browser, daemon)
        console.context.add_init_script(PROBE)
        console.open().close()
        measure_opening(console, daemon)
        measure_flood(console, daemon, "500,000 chunks flat out", ["count", 500_000])
        measure_flood(console, daemon, "5,000 chunks, one a millisecond", ["count", 5000, 0.001])
        measure_flood(console, daemon, "10,000 messages and tool calls", ["steps", 0, 10_000])
        process = psutil.Process(daemon.process.pid)
        (renderer,) = (child for child in process.children() if child.cmdline()[-1].endswith(".markup"))
        print(
            f"The renderer: {renderer.memory_info().rss / 1e6:.0f} MB. Load average: {os.getloadavg()[0]:.1f}"
        )


if __name__ == "__main__":
    measure()

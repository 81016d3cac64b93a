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
#: Notes when the last message is first on the page as Markdown, and each frame that took over 50 ms.
PROBE = """
    window.stalls = [];
    new PerformanceObserver((list) => stalls.push(...list.getEntries().map((entry) => entry.duration)))
        .observe({ type: "long-animation-frame" });
    const look = () => {
        const shown = [...document.querySelectorAll(".message")].at(-1);
        if (shown) window.shownAt ??= performance.now();
        if (shown?.querySelector("strong")) window.renderedAt = performance.now();
        else requestAnimationFrame(look);
    };
    if (location.search) look();
"""


def finish(session, *script):
    assert session.call("turn.wait", turnId=session.start(*script))["outcome"] == "completed"


def cpu_meter(page):
    """Seconds of CPU that the page's main thread has used, whatever else the machine is doing."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    return lambda: {m["name"]: m["value"] for m in devtools.send("Performance.getMetrics")["metrics"]}[
        "ThreadTime"
    ]


def cpu_of_all():
    """Of the daemon, every process of the browser, and Playwright's driver."""
    total = 0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:4])
    return total


def open_once(console, session):
    page = console.context.new_page()
    time.sleep(1)
    cpu = cpu_of_all()
    page.goto(f"{console.origin}/?probe#session={session.id}")
    page.wait_for_function("() => window.renderedAt")
    shown, rendered = page.evaluate("[shownAt, renderedAt]")
    cpu = cpu_of_all() - cpu
    page.locator(".prose.plain").first.wait_for(state="detached")
    entries, began = page.locator(".entries > *").count(), time.monotonic()
    page.evaluate("document.querySelector('.scroller').scrollTop = 0")
    page.wait_for_function("(n) => document.querySelector('.entries').children.length > n", arg=entries)
    paged = time.monotonic() - began
    page.close()
    return shown / 1000, rendered / 1000, cpu, paged


def measure_opening(console, daemon):
    session = daemon.session()
    session.call("session.unsubscribe")
    finish(session, ["steps", 0, 25_000])
    runs = [open_once(console, session) for _ in range(RUNS)]
    shown, rendered, cpu, paged = map(statistics.median, zip(*runs, strict=True))
    print(
        f"A session of {session.get()['lastSeq']:,} events, from navigation: shown in {shown:.2f} s, "
        f"as Markdown in {rendered:.2f} s ({runs[0][1]:.2f} s with a cold renderer), for {cpu:.2f} CPU s; "
        f"a page back in {paged:.2f} s"
    )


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
    with tempfile.TemporaryDirectory() as folder, SteadyDaemon(Path(folder)) as daemon, chromium() as browser:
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

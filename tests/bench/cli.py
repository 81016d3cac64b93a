"""How the cost of displaying an answer grows with its length."""

import time

from turnkeeper.daemon.cli.render.markdown import Stream
from turnkeeper.providers.demo.showcase import ANSWER


def rendering(text):
    began, stream = time.process_time(), Stream()
    for start in range(0, len(text), 4096):
        stream.add(text[start : start + 4096])
        stream.settle(100)
        stream.preview(100)
    return time.process_time() - began


if __name__ == "__main__":
    for name, text in [("mixed Markdown", ANSWER + "\n"), ("one paragraph", "word " * 80)]:
        figures = (f"{size} kB in {rendering(text * (size * 1000 // len(text))):.2f} s" for size in (50, 200))
        print(f"rendering {name}: {', '.join(figures)} of CPU")

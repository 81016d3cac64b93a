"""Records the tapes in tests/providers/tapes afresh, from the pinned agents. Run it when a pin changes:

tests/real/offline.sh env PYTHONPATH=tests .venv/bin/python tests/real/record.py [TAPE...]
"""

import sys
import tempfile
from pathlib import Path

from support import tapes
from support.scenes import SCENES, record

if len(Path("/proc/net/route").read_text().splitlines()) > 1:
    sys.exit("Run this under tests/real/offline.sh, which cuts off the network.")
for tape in sys.argv[1:] or SCENES:
    with tempfile.TemporaryDirectory() as folder:
        (tapes.FOLDER / f"{tape}.jsonl").write_text(record(tape, Path(folder)), "utf-8")

import json
import shlex
from pathlib import Path

import pytest

from support.editor import BRIDGE, INSTALLED, SCHEMA, validate_all


@pytest.fixture(scope="session", autouse=True)
def node():
    """Real clients never run where there is a network."""
    if Path("/proc/net/route").read_text().splitlines()[1:] or not (
        SCHEMA.exists() and (INSTALLED / "installed.json").exists()
    ):
        pytest.exit(
            "Run these with `make test-editors`, which installs the clients and cuts off the network.", 1
        )
    return INSTALLED / "node/bin/node"


@pytest.fixture
def recorded_bridge(tmp_path):
    """A program that runs the bridge. Afterwards, all that each run of it wrote is validated."""
    (records := tmp_path / "records").mkdir()
    command = shlex.join([*BRIDGE, "--provider", "scripted"])
    (program := tmp_path / "bridge").write_text(
        f"#!/bin/sh\ntee {records}/$$.in | {command} | tee {records}/$$.out\n"
    )
    program.chmod(0o700)
    yield program
    runs = list(records.glob("*.in"))
    assert runs
    for run in runs:
        validate_all(
            *(
                [json.loads(line) for line in path.read_bytes().splitlines()]
                for path in (run, run.with_suffix(".out"))
            )
        )

"""`glob` and `grep`. They run in a process of their own, since nothing else can stop a runaway regex."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from ....protocol.text import JsonObject, dumps
from ...config.command import python_module_in_session
from ..history import Content
from .shell import run_command
from .tool import Action, Tool, ToolError, describe, resolve, shown


def _action(title: str, cwd: Path, timeout: float, folder: str, glob: str, **query: object) -> Action:
    # A pattern's literal leading folders become part of the root, which decides whether to ask for approval.
    if glob.startswith(f"{cwd}/"):  # The working directory's own path may have brackets.
        folder, glob = ".", glob.removeprefix(f"{cwd}/").lstrip("/")
    segments = glob.split("/")
    fixed = list(takewhile(lambda segment: not re.search(r"[*?\[{\\]", segment), segments[:-1]))
    root = resolve(resolve(cwd, folder), "".join(f"{segment}/" for segment in fixed))
    job = {"cwd": str(cwd), "root": str(root), "glob": "/".join(segments[len(fixed) :]), **query}

    async def run(hidden: Sequence[str]) -> Sequence[Content]:
        argv = [*python_module_in_session(f"{__package__}.walker"), dumps(job), *hidden]
        return await run_command(argv, cwd, timeout)

    return Action(f"{title} in {shown(cwd, root)}", "search", run, not root.is_relative_to(cwd), root)


def tools(cwd: Path, timeout: float) -> list[Tool]:
    def prepare_glob(arguments: JsonObject) -> Action:
        pattern = arguments["pattern"]
        return _action(f"Find {pattern}", cwd, timeout, arguments.get("path", "."), pattern)

    def prepare_grep(arguments: JsonObject) -> Action:
        pattern, glob = arguments["pattern"], arguments.get("glob") or "*"
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError, ValueError) as exc:
            raise ToolError(f"`pattern` is not a valid regular expression: {exc}.") from None
        folder, glob = arguments.get("path", "."), glob if "/" in glob else f"**/{glob}"
        query = {"regex": pattern, "ignore_case": arguments.get("ignore_case", False)}
        return _action(f"Search for {pattern}", cwd, timeout, folder, glob, **query)

    glob = describe(
        "glob",
        "List the files whose paths match a pattern.",
        pattern=("string", "Such as * or src/**/*.{js,ts}."),
        path=("string?", "The directory to start from."),
    )
    grep = describe(
        "grep",
        "List the lines of files that match a regular expression.",
        pattern=("string", "In Python's syntax."),
        path=("string?", "The directory or file to search."),
        glob=("string?", "Only files like this, such as *.py."),
        ignore_case=("boolean?", "Ignore letter case."),
    )
    return [Tool(glob, prepare_glob), Tool(grep, prepare_grep)]

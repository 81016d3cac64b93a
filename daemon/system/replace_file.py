"""Writes a file that a user has named, so that a failure leaves any earlier file as it was."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...protocol import platform


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield an empty draft, which replaces `path` if the block succeeds. `mode` is for a new file."""
    target = path.resolve()  # Write through a link, rather than replace it.
    draft = target.with_name(f".turnkeeper-{secrets.token_hex(6)}.partial")
    try:
        draft.touch(mode, exist_ok=False)
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb") as file:
            platform.sync(file.fileno())
        draft.replace(target)
    except OSError as exc:
        if exc.errno:
            exc.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()

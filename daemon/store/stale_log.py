"""Sets aside a write-ahead log that belongs to another journal file than the one beside it.

A crash leaves the latest commits in `journal.db-wal`. If `journal.db` is then moved aside, SQLite deletes
that log. If it is replaced by a backup, SQLite mixes the two. So each log gets a random name, and its first
commit records that name with the name of the log before it. The file alone must show one of the two.
"""

import logging
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

logger = logging.getLogger(__name__)

#: Part of the first commit after the whole log has been copied into the file.
NEXT_LOG = "UPDATE log_names SET previous = current, current = hex(randomblob(8))"
#: The two bytes of a database's header that say whether it uses a write-ahead log. A backup does not.
_WAL_MODE = slice(18, 20), b"\2\2"
_MAGIC = b"SQLite format 3\0"


def _names(path: Path, options: str) -> tuple[str, ...]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True)) as connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'log_names'").fetchone():
            return "", ""
        return tuple(connection.execute("SELECT previous, current FROM log_names").fetchone())


def _is_stale(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(20)
    if not header or (header.startswith(_MAGIC) and header[_WAL_MODE[0]] != _WAL_MODE[1]):
        return True
    # A file that cannot be read alone may be halfway through a checkpoint, and then needs its log.
    with suppress(sqlite3.Error, TypeError):
        return _names(path, "immutable=1")[1] not in _names(path, "mode=ro")
    return False


def set_aside(path: Path) -> None:
    """Rename the log of the journal at `path`, if it is another file's."""
    log = Path(f"{path}-wal")
    if log.exists() and log.stat().st_size and _is_stale(path):
        written = time.strftime("%Y%m%d-%H%M%S", time.localtime(log.stat().st_mtime))
        kept = log.rename(f"{log}.{written}.{log.stat().st_ino}")
        Path(f"{path}-shm").unlink(missing_ok=True)
        logger.warning(
            "%s belonged to a journal that has been moved or replaced, and holds its latest changes. It is "
            "kept as %s. To read that journal whole, put this beside it, under its name with -wal added.",
            log,
            kept.name,
        )

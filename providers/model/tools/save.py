"""Puts new bytes in a file, and keeps its mode, owner, extended attributes and hard links."""

import errno
import os
import secrets
import shutil
import stat
from pathlib import Path

from ....protocol import platform

#: The file's owner cannot be given to a draft, its folder is read-only, or it is a mount point.
_NOT_REPLACEABLE = (errno.EPERM, errno.EINVAL, errno.EACCES, errno.EROFS, errno.EBUSY)


def _rename_over(path: Path, data: bytes, before: os.stat_result | None) -> None:
    """Write a draft and rename it, so that a kill or a full disk cannot leave a partial file."""
    draft = path.with_name(f".turnkeeper-{secrets.token_hex(4)}")
    file = draft.open("xb")
    try:
        with file:
            if before:
                shutil.copystat(path, draft)
                os.utime(draft)
                os.fchown(file.fileno(), before.st_uid, before.st_gid)
            file.write(data)
            file.flush()
            if before:
                # A change of owner and a write both clear the set-ID bits.
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
            platform.sync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _overwrite(path: Path, data: bytes, size: int) -> None:
    with path.open("r+b") as file:
        if len(data) > size:
            # Claim the space first, so that a full disk leaves the old text whole.
            try:
                platform.current.allocate(file.fileno(), len(data) - size)
            except OSError:
                file.truncate(size)
                raise
        file.write(data)
        file.truncate()
        platform.sync(file.fileno())


def save(path: Path, data: bytes) -> None:
    """Create or replace a file. `path` must not be a symbolic link."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _rename_over(path, data, None)
    elif (before := path.stat()).st_nlink > 1:
        _overwrite(path, data, before.st_size)
    else:
        try:
            _rename_over(path, data, before)
        except OSError as exc:
            if exc.errno not in _NOT_REPLACEABLE:
                raise
            _overwrite(path, data, before.st_size)

"""Replaces files in a checkout by renaming, which takes no space and can be reversed at any point."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from attrs import frozen

from ...protocol.errors import Busy, Refused
from ...protocol.text import clip
from .checkout_files import existing_files, is_folder, remove_empty_folders


def _stamp(path: Path) -> str | None:
    """Tells the file from an edited one. A rename does not change it."""
    try:
        found = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return f"{found.st_size} {found.st_mtime_ns}"


def _is_empty_folder(path: str) -> bool:
    return is_folder(path) and os.path.realpath(path) == path and not os.listdir(path)


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if is_folder(destination):
        for folder, _, _ in os.walk(destination, topdown=False):
            os.rmdir(folder)  # This fails if any file is in it.
    shutil.move(source, destination)


@frozen
class _File:
    path: str
    #: Whether there is an old file, and the stamp of the new file if there is one.
    existed: bool
    stamp: str | None


@frozen
class FileSwap:
    root: str
    #: A folder on the checkout's file system. It has the new files under `new`, and gets the old ones.
    staging: str
    files: list[_File]

    @classmethod
    def plan(cls, root: str, staging: str, paths: Iterable[str]) -> "FileSwap":
        """A path that has neither a file nor an empty folder under `new` is to be deleted."""
        ordered, new = sorted(paths), os.path.join(staging, "new")
        existing, staged = set(existing_files(root, ordered)), set(existing_files(new, ordered))
        staged.update(path for path in ordered if _is_empty_folder(os.path.join(new, path)))
        files = [
            _File(path, path in existing, _stamp(Path(new, path)) if path in staged else None)
            for path in ordered
        ]
        return cls(root, staging, files)

    def _old(self, number: int) -> Path:
        return Path(self.staging, f"old-{number}")

    def perform(self, since_ns: int) -> None:
        """Refuse to replace a file that has been written since this time."""
        for number, file in enumerate(self.files):
            if file.existed:
                if (place := Path(self.root, file.path)).lstat().st_ctime_ns > since_ns:
                    raise self._just_written(file)
                shutil.move(place, self._old(number))
        for file in self.files:
            if file.stamp:
                if os.path.lexists(place := Path(self.root, file.path)) and not is_folder(place):
                    raise self._just_written(file)
                _move(Path(self.staging, "new", file.path), place)

    def _just_written(self, file: _File) -> Refused:
        return Busy(f"{clip(file.path)} in {self.root} was written just now. Try again.")

    def reverse(self, *, keep_new: bool = False) -> None:
        """Take back as much as was done. A file that someone has edited since is left as it is."""
        for number, file in enumerate(self.files):
            place, replaceable = Path(self.root, file.path), os.path.lexists(self._old(number))
            if file.stamp and _stamp(place) == file.stamp and replaceable == file.existed and not keep_new:
                place.rmdir() if is_folder(place) else place.unlink()
        for number, file in enumerate(self.files):
            if os.path.lexists(self._old(number)) and not existing_files(self.root, [file.path]):
                _move(self._old(number), Path(self.root, file.path))
        remove_empty_folders(self.root, (file.path for file in self.files if file.stamp and not file.existed))

    def finish(self) -> None:
        remove_empty_folders(self.root, (file.path for file in self.files if not file.stamp))

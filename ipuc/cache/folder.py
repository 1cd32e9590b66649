"""The cache's files. Each is written whole or not at all, and any may vanish at any time."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

import platformdirs

from ipuc.errors import Error

_DEFAULT_MEGABYTES = "2048"
_OWN_NAME = re.compile(r"[0-9a-f]{32}(\.json|-[0-9a-f]{32}\.ipux)|\.[0-9a-f]{16}\.part")
"""Records, bundles, and the drafts that killed processes leave. No other file is ever removed."""


class Kept(NamedTuple):
    last_used: float
    size: int
    path: Path


def cache_folder() -> Path:
    return Path(os.environ.get("IPUC_CACHE_DIR") or platformdirs.user_cache_dir("ipuc"))


def limit_bytes() -> int:
    text = os.environ.get("IPUC_CACHE_MB") or _DEFAULT_MEGABYTES
    if not re.fullmatch("[0-9]{1,12}", text):
        raise Error(f"IPUC_CACHE_MB must be a whole number of megabytes, not `{text}`")
    return int(text) << 20


def make_private(folder: Path) -> None:
    """Raises `OSError` unless only this user can put files there: they hold code that is run."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(f"other users can write to {folder}")


def kept_files(folder: Path) -> list[Kept]:
    """The most recently used comes first."""
    kept = []
    for path in folder.glob("*"):
        if _OWN_NAME.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                kept.append(Kept(status.st_mtime, status.st_size, path))
    return sorted(kept, reverse=True)


def trim(folder: Path, room: int) -> list[Kept]:
    """Remove, and return, the least recently used files until the rest fit in so many bytes."""
    removed = []
    for each in kept_files(folder):
        room -= each.size
        if room < 0:
            each.path.unlink(missing_ok=True)
            removed.append(each)
    return removed

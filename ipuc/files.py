"""Reading users' text, and writing files whole or not at all."""

import contextlib
import fcntl
import functools
import io
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ipuc.errors import Error

STANDARD = Path("-")
"""Stands for standard input, or for standard output."""

_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%/\\\0"}


def real_path(path: Path) -> Path:
    """`Path.resolve`, but for the error that it raises at a loop of links."""
    return Path(os.path.realpath(path))


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, without a byte-order mark and with plain newlines."""
    try:
        return (
            _read_once(sys.stdin.buffer)
            if path == STANDARD
            else path.read_text(encoding="utf-8-sig")
        )
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        message = f"{path} is not UTF-8 text (at byte {error.start})"
        raise Error(message, hint="save it as UTF-8") from None


@functools.cache
def _read_once(stream: BinaryIO) -> str:
    return io.TextIOWrapper(io.BytesIO(stream.read()), "utf-8-sig").read()


def file_in(folder: Path, name: str, suffix: str) -> Path:
    """The file for something that a user named. Whatever the name, it leads to no other folder."""
    return folder / f"{name.translate(_ESCAPES)}{suffix}"


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder}: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once all of it is written."""
    if path == STANDARD:
        yield (whole := io.BytesIO())
        sys.stdout.buffer.write(whole.getbuffer())
        return
    target = real_path(path)
    # In a folder of its own, since a library may put another draft beside it.
    draft = target.with_name(f"{_draft_prefix(target)}{os.urandom(8).hex()}.part") / "draft"
    try:
        if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
            with path.open("wb") as file:
                yield file
            return
        draft.parent.mkdir(0o700)
        with draft.open("xb") as file:
            mode = (target if target.exists() else draft).stat().st_mode
            draft.chmod(mode)
            yield file
        with draft.open("rb") as written:  # A library may have put a file of its own at that name.
            os.fsync(written.fileno())
        draft.chmod(mode)
        draft.replace(target)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)


def remove_drafts(path: Path) -> None:
    """Those that killed processes left. Nothing may be writing to `path`."""
    target = real_path(path)
    for folder in target.parent.glob(f"{_draft_prefix(target)}*.part"):
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def reserved(path: Path) -> Iterator[None]:
    """Refuse a path that another process has reserved. The file itself may come and go."""
    target = real_path(path)
    lock = target.with_name(f"{_draft_prefix(target)}lock")
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(lock.open("ab"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.fstat(file.fileno()).st_nlink:
                raise BlockingIOError  # Its last holder has only just removed it.
        except BlockingIOError:
            hint = "wait for that one to end, or name another file"
            raise Error(f"{path} is in use by another process", hint=hint) from None
        except OSError as error:
            raise Error(f"cannot lock {path} with {lock.name}: {error.strerror}") from None
        stack.callback(lock.unlink, missing_ok=True)
        yield


def _draft_prefix(target: Path) -> str:
    return f".{zlib.crc32(os.fsencode(target.name)):08x}-"

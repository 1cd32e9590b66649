"""Finding and keeping bundles.

Only compiling a program tells which files it reads. So a *key* stands for the request, and its
record `KEY.json` lists the files that it last read. The bundle is `KEY-CONTENTS.ipux`, by what
those files hold. A name has only one right bundle, so processes that race need no lock.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ipuc.bundle.archive import read_bundle
from ipuc.bundle.contents import Bundle
from ipuc.cache.fingerprints import fingerprint, of_files, of_toolchain
from ipuc.cache.folder import Kept, cache_folder, kept_files, limit_bytes, make_private, trim
from ipuc.errors import Error
from ipuc.files import replacing
from ipuc.options import Options

_CLOCK_TICK = 0.01
"""The most seconds that files' times lag behind the clock."""

_TROUBLE = (OSError, Error, ValueError, LookupError, TypeError)
"""What a missing, damaged or unwritable cache can raise. It costs only time."""


class Record(NamedTuple):
    program: str
    options: str
    """For people to read."""
    files: Sequence[str]


def cached(program: Path, options: Options, build: Callable[[], Bundle]) -> Bundle:
    """The bundle that `build` makes of this program, which it is called for only if need be."""
    limit, folder = limit_bytes(), cache_folder()
    try:
        make_private(folder)
        # Errors at run time name the program as it was given.
        place = str(program), str(program.absolute())
        key = fingerprint(of_toolchain(), place, options)
    except OSError:
        return build()
    with contextlib.suppress(*_TROUBLE):
        return _find(folder, key)
    started = time.time_ns()
    time.sleep(_CLOCK_TICK)  # So that a file that changes once it is read is newer than `started`.
    bundle = build()
    with contextlib.suppress(*_TROUBLE):
        path = _bundle_path(folder, key, bundle.files)
        is_settled = all(file.stat().st_ctime_ns <= started for file in bundle.files)
        if is_settled and _least_size(bundle) < limit:
            record = Record(place[1], _spell(options), [*map(str, bundle.files)])
            bundle.save(path)
            with replacing(folder / f"{key}.json") as file:
                file.write(json.dumps(record._asdict()).encode())
    with contextlib.suppress(OSError):
        trim(folder, limit)
    return bundle


def entries(folder: Path) -> list[tuple[Kept, Record | None]]:
    """Each bundle, and its record if that can be read."""
    found = []
    for kept in kept_files(folder):
        if kept.path.suffix == ".ipux":
            record = None
            with contextlib.suppress(*_TROUBLE):
                record = _record(folder, kept.path.name.partition("-")[0])
            found.append((kept, record))
    return found


def _find(folder: Path, key: str) -> Bundle:
    files = [*map(Path, _record(folder, key).files)]
    path = _bundle_path(folder, key, files)
    bundle = read_bundle(path)._replace(files=files)
    with contextlib.suppress(OSError):  # A cache that cannot be written still serves.
        os.utime(path)
        os.utime(folder / f"{key}.json")
    return bundle


def _record(folder: Path, key: str) -> Record:
    fields = json.loads((folder / f"{key}.json").read_bytes())
    return Record(str(fields["program"]), str(fields["options"]), fields["files"])


def _bundle_path(folder: Path, key: str, files: Sequence[Path]) -> Path:
    return folder / f"{key}-{of_files(files)}.ipux"


def _least_size(bundle: Bundle) -> int:
    return sum(tensor.values.nbytes for tensor in bundle.tensors) + bundle.code.nbytes


def _spell(options: Options) -> str:
    chosen = options._asdict()
    pairs = [*(chosen.pop("params") or {}).items(), *(chosen.pop("shapes") or {}).items()]
    pairs += chosen.items()
    return " ".join(f"{name}={value}" for name, value in pairs if value is not None)

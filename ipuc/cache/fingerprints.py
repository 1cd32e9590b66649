"""Short names for all that a compilation depends on."""

import functools
import hashlib
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from ipuc.bundle.host import host_features, host_triple

_MOST_HASHED_BYTES = 32 << 20


def fingerprint(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def of_files(paths: Iterable[Path]) -> str:
    """Raises `OSError` if one is missing, or is no plain file."""
    return fingerprint(*[(str(path), _contents(path)) for path in paths])


@functools.cache
def of_toolchain() -> str:
    """The compiler and this CPU. In a checkout, the compiler changes while its version does not."""
    package = Path(__file__).parents[1]
    sources = [*package.rglob("*.py"), *package.glob("text/*.lark")]
    sources += package.parent.glob("grammar/*.lark")
    versions = sys.version, np.__version__, llvmlite.__version__, llvm.llvm_version_info
    cpu = host_triple(), llvm.get_host_cpu_name(), sorted(host_features())
    return fingerprint(of_files(sorted(sources)), versions, cpu)


def _contents(path: Path) -> object:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(f"{path} is no plain file")
    if status.st_size <= _MOST_HASHED_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    # Large weights are known as Git knows files. No write can leave the change time as it was.
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

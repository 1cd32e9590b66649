"""What runs a program under `--check` and `--trap-nan`."""

from pathlib import Path

from ipuc.bundle.signature import Machine
from ipuc.codegen.targets import find_target
from ipuc.compiler.backend import build_bundle, build_reference
from ipuc.compiler.frontend import read_module, require_entries
from ipuc.debugging.checking import CheckedMachine
from ipuc.debugging.traps import with_traps
from ipuc.errors import Error
from ipuc.options import Options
from ipuc.resources import default_threads
from ipuc.runtime.team import MOST_THREADS
from ipuc.session import open_machine, target_for


def debugging_machine(
    program: Path, options: Options, threads: int | None, reference: bool, check: bool, traps: bool
) -> Machine:
    module = require_entries(read_module(program, options), program)
    module = with_traps(module) if traps else module
    if reference:
        return build_reference(module)
    target = find_target(target_for(program, options))
    target = target if target.gpu else find_target()
    if check and target.gpu:
        hint = "compare the outputs with those of `--reference`, or check the program on the CPU"
        raise Error("the target `cuda` has no `--check`", hint=hint)
    if check:
        return CheckedMachine(module, target, min(threads or default_threads(), MOST_THREADS))
    return open_machine(build_bundle(module, target), threads=threads)

"""Runs LLVM's back end."""

import ctypes
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from ipuc.codegen.llvm_text import Writer
from ipuc.codegen.nvptx import PtxWriter
from ipuc.loops.instructions import Block, Function
from ipuc.loops.target import Target
from ipuc.resources import in_parallel

_SMALLEST_PART = 1000
"""Instructions. They take LLVM several times as long as setting it up does."""
_MOST_PARTS = 32

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


def module_text(functions: Sequence[Function], target: Target) -> str:
    return (PtxWriter if target.gpu else Writer).module(functions, target)


def object_files(functions: Sequence[Function], target: Target) -> list[bytes]:
    """The code in parts, which are compiled side by side. They are the same on any machine.

    For a GPU it is one part, of PTX, which the driver compiles further.
    """
    if target.gpu:
        return [assembly(functions, target).encode()]
    parts = _parts(functions)
    return in_parallel(lambda part: _emit(*_prepare(part, target)), parts)


def _parts(functions: Sequence[Function]) -> list[list[Function]]:
    """Of about equal size, and the largest first."""
    sizes = {each.name: _length(each.body) for each in functions}
    pairs = sum(sizes.values()) // (2 * _SMALLEST_PART)  # Cores come in even numbers.
    count = min(2 * pairs, _MOST_PARTS, len(functions))
    parts: list[list[Function]] = [[] for _ in range(max(count, 1))]
    loads = [0] * len(parts)
    for function in sorted(functions, key=lambda each: -sizes[each.name]):
        lightest = loads.index(min(loads))
        parts[lightest].append(function)
        loads[lightest] += sizes[function.name]
    return parts


def _length(block: Block) -> int:
    """How many instructions LLVM is given."""
    total = len(block.instructions)
    for each in block.instructions:
        copies = each.operands[1].detail if each.op == "unrolled" else 1
        total += copies * sum(map(_length, each.blocks))
    return total


def _emit(machine: Any, module: Any) -> bytes:
    """`machine.emit_object`, outside the one lock that llvmlite holds around all of LLVM.

    LLVM itself needs none where threads share no context and no machine, as these do not.
    """
    with ffi.OutputString() as message:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, message)
        assert buffer, str(message)
    start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
    code = ctypes.string_at(start, size)
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def assembly(functions: Sequence[Function], target: Target) -> str:
    machine, module = _prepare(functions, target)
    return str(machine.emit_assembly(module))


def _prepare(functions: Sequence[Function], target: Target) -> tuple[Any, Any]:
    # A CPU's name would switch on features that the bundle doesn't list, so it only tunes.
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.features[0] if target.gpu else "",
        features=",".join(f"+{feature}" for feature in target.features),
        opt=2,
        reloc="pic",
        codemodel="small",
    )
    module = llvm.parse_assembly(module_text(functions, target), llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    if target.gpu:  # The middle end inlines the kernels, and narrows their indices to 32 bits.
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()  # Puts cells in registers.
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    return machine, module

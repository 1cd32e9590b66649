"""Runs LLVM's back end."""

import ctypes
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from ipuc.codegen.helpers import Helpers
from ipuc.codegen.llvm_text import Writer
from ipuc.codegen.nvptx import PtxWriter
from ipuc.loops.instructions import Block, Function
from ipuc.loops.target import Target

_SMALLEST_PART = 600
"""Instructions. They take LLVM several times as long as setting it up does."""
_GROWTH = 1 / 16
"""Of all before it, that a part holds. So even a large program has few."""

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


def module_text(functions: Sequence[Function], target: Target) -> str:
    return (PtxWriter if target.gpu else Writer).module(functions, target)


class ObjectFiles:
    """The code in parts. Other cores compile each, while this one builds the next.

    The parts are the same on any machine. For a GPU there is one, of PTX.
    """

    def __init__(self, target: Target) -> None:
        self._target, self._helpers = target, Helpers[bytes]()
        self._part: list[Function] = []
        self._length = self._earlier = 0
        """The instructions in that part, and in those before it."""

    def add(self, function: Function) -> None:
        self._part.append(function)
        self._length += _length(function.body)
        if not self._target.gpu and self._length >= max(_SMALLEST_PART, self._earlier * _GROWTH):
            self._end_part()

    def finish(self) -> list[bytes]:
        if self._target.gpu:
            return [assembly(self._part, self._target).encode()]
        if self._part:
            self._end_part()
        return self._helpers.results()

    def close(self) -> None:
        self._helpers.close()

    def _end_part(self) -> None:
        # A helper would wait for Python's lock after each of the many calls that prepare it.
        self._helpers.submit(partial(_emit, *_prepare(self._part, self._target)))
        self._part, self._length, self._earlier = [], 0, self._earlier + self._length


def object_files(functions: Sequence[Function], target: Target) -> list[bytes]:
    with closing(ObjectFiles(target)) as objects:
        for function in functions:
            objects.add(function)
        return objects.finish()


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

"""Runs LLVM's back end."""

from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from ipuc.codegen.llvm_text import module_text
from ipuc.loops.instructions import Function
from ipuc.loops.target import Target


def object_code(functions: Sequence[Function], target: Target) -> bytes:
    machine, module = _prepare(functions, target)
    return bytes(machine.emit_object(module))


def assembly(functions: Sequence[Function], target: Target) -> str:
    machine, module = _prepare(functions, target)
    return str(machine.emit_assembly(module))


def _prepare(functions: Sequence[Function], target: Target) -> tuple[Any, Any]:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # A CPU's name would switch on features that the bundle doesn't list, so it only tunes.
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        features=",".join(f"+{feature}" for feature in target.features),
        opt=2,
        reloc="pic",
        codemodel="small",
    )
    module = llvm.parse_assembly(module_text(functions, target), llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # Puts cells in registers.
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine, module

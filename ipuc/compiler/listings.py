"""Each stage of the back end as text, for people to read."""

from ipuc.codegen.objects import assembly, module_text
from ipuc.compiler.backend import lower
from ipuc.ir.graph import Module
from ipuc.loops.printer import print_function
from ipuc.loops.target import Target
from ipuc.schedule.gpu.printer import print_script
from ipuc.schedule.printer import print_plan


def listing(module: Module, stage: str, target: Target) -> str:
    scheduled = lower(module, target).scheduled
    match stage:
        case "schedule" if target.gpu:
            return "\n\n".join(print_script(*each) for each in scheduled.scripts.items()) + "\n"
        case "schedule":
            return "\n\n".join(print_plan(*each) for each in scheduled.plans.items()) + "\n"
        case "loops":
            return "\n\n".join(map(print_function, scheduled.functions)) + "\n"
        case "llvm":
            return module_text(scheduled.functions, target)
    assert stage == "asm"
    return assembly(scheduled.functions, target)

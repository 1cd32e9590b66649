"""What LLVM's text says differently for NVIDIA's GPUs."""

from ipuc.codegen.llvm_text import Writer
from ipuc.loops.instructions import Block, Expr, Function
from ipuc.loops.target import WARP, Target

_GLOBAL, _SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
_REGISTERS = {"thread": "tid.x", "block": "ctaid.x", "blocks": "nctaid.x"}
_ORDERS = {"atomic_load": "acquire", "fence": "acq_rel"}


class PtxWriter(Writer):
    """An exported function is a kernel, which returns nothing. All others are inlined."""

    @classmethod
    def ending(cls, target: Target) -> str:
        shared = "@shared = external addrspace(3) global [0 x i8], align 16"
        return f"{shared}\nattributes #0 = {{ nounwind convergent alwaysinline }}"

    def function(self, function: Function) -> str:
        self._is_kernel = function.exported
        return super().function(function)

    def header(self, function: Function, parameters: str) -> str:
        if not function.exported:
            return f"define internal i64 @{function.name}({parameters}) #0"
        assert self.target.gpu
        bounds = (
            f'"nvvm.maxntid"="{self.target.gpu.threads}" "nvvm.minctasm"="{function.occupancy}"'
        )
        return f"define ptx_kernel void @{function.name}({parameters}) nounwind convergent {bounds}"

    def pointer_type(self, pointer: Expr) -> str:
        return _SHARED if pointer.detail else _GLOBAL

    def going_on(self, loop: Expr) -> str:
        return "slt"  # The middle end chooses its own.

    def conceal_sums(self, body: Block) -> dict[Expr, str]:
        return {}  # The middle end needs their bounds.

    def ordering(self, access: Expr) -> str:
        return f'syncscope("device") {_ORDERS.get(access.op, "monotonic")}'

    def value(self, value: Expr) -> str:
        typed = [self.typed(operand) for operand in value.operands]
        match value.op:
            case "thread" | "block" | "blocks":
                read = self.call("i32", f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[value.op]}", [])
                return self.let(f"zext i32 {self.let(read)} to i64")
            case "clock":
                return self.let(self.call("i64", "llvm.nvvm.read.ptx.sreg.globaltimer", []))
            case "shared_memory":
                return self.let(f"ptrtoint {_SHARED} @shared to i64")
            case "sync" if typed:
                vote = "llvm.nvvm.barrier.cta.red.or.aligned.all"
                return self.let(self.call("i1", vote, ["i32 0", *typed]))
            case "sync":
                self.do(self.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", ["i32 0"]))
            case "swap":
                arguments = ["i32 -1", *typed, f"i32 {value.detail}", f"i32 {WARP - 1}"]
                return self.let(self.call("i32", "llvm.nvvm.shfl.sync.bfly.i32", arguments))
            case "fence":
                self.do(f"fence {self.ordering(value)}")
            case "shl" | "shr" if value.operands[1].op != "constant":
                # LLVM would drop a test of a 64-bit count's range, and use the count's low half.
                mask = value.code.constant(8 * value.dtype.itemsize - 1, value.dtype, value.lanes)
                return self.binary(value, self.let(f"and {typed[1]}, {self.name(mask)}"))
            case "pause":
                pass
            case _:
                return super().value(value)
        return ""

    def control(self, instruction: Expr) -> None:
        if instruction.op == "return" and self._is_kernel:
            self.do("ret void", then=self.fresh())
        else:
            super().control(instruction)

"""Loop IR to the text of an LLVM module, one instruction at a time and with no decisions.

No text of a user's gets here: functions and values are only ever numbered.
"""

import struct
from collections.abc import Sequence

import numpy as np

from ipuc.dtypes import DType
from ipuc.loops.instructions import Block, Expr, Function
from ipuc.loops.target import Target

# For floats, signed integers, and all others.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {
    "fma": "fmuladd",
    "abs": "fabs",
    "round": "roundeven",
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign")},
}
_PAUSES = {"x86_64": ("llvm.x86.sse2.pause", []), "aarch64": ("llvm.aarch64.hint", ["i32 1"])}
_VECTOR_REGISTERS = {"x86_64": "xmm", "aarch64": "v"}


def _element(dtype: DType) -> str:
    if dtype.is_float:
        return {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    return "i1" if dtype is DType.bool else f"i{8 * dtype.itemsize}"


def _lanes_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _type(value: Expr) -> str:
    return _lanes_of(_element(value.dtype), value.lanes)


def _padded_lanes(value: Expr) -> int:
    """A power of two. With any other count, LLVM handles cells and `f16`s lane by lane."""
    return 1 << (value.lanes - 1).bit_length()


def _padded_type(value: Expr) -> str:
    return _lanes_of(_element(value.dtype), _padded_lanes(value))


def _suffix(value: Expr) -> str:
    """How an overloaded intrinsic's name spells a type."""
    element = str(value.dtype) if value.dtype.is_float else _element(value.dtype)
    return element if value.lanes == 1 else f"v{value.lanes}{element}"


def _number(value: float, dtype: DType) -> str:
    if not dtype.is_float:
        return str(int(value))
    with np.errstate(over="ignore"):
        exact = float(dtype.numpy.type(value))
    return f"0x{struct.pack('>d', exact).hex()}"


def _constant(constant: Expr) -> str:
    element, value = _element(constant.dtype), constant.detail
    if isinstance(value, tuple):
        return f"<{', '.join(f'{element} {_number(each, constant.dtype)}' for each in value)}>"
    number = _number(value, constant.dtype)
    return number if constant.lanes == 1 else f"splat ({element} {number})"


def _conversion(source: DType, result: DType) -> str:
    if source.is_float and result.is_float:
        return "fpext" if result.itemsize > source.itemsize else "fptrunc"
    if source.is_float:
        return "fptosi" if result.is_signed else "fptoui"
    if result.is_float:
        return "sitofp" if source.is_signed else "uitofp"
    if source is DType.bool or result.itemsize > source.itemsize:
        return "sext" if source.is_signed else "zext"
    return "trunc" if result.itemsize < source.itemsize else "bitcast"


def _is_offset(value: Expr) -> bool:
    return value.op in ("add", "sub", "mul", "counter") and _type(value) == "i64"


class Writer:
    """Writes one function, for a CPU."""

    @classmethod
    def module(cls, functions: Sequence[Function], target: Target) -> str:
        declarations: dict[str, str] = {}
        bodies = [cls(target, declarations).function(function) for function in functions]
        for function in functions:
            declarations.pop(function.name, None)
        header = f'target triple = "{target.triple}"'
        return "\n".join([header, *bodies, *declarations.values(), cls.ending(target), ""])

    @classmethod
    def ending(cls, target: Target) -> str:
        # LLVM would otherwise split the widest vectors on CPUs that it tunes for narrower ones.
        bits = target.vector_bytes * 8
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        tuning = "generic" if target.cpu == "aarch64" else target.cpu
        return f'attributes #0 = {{ nounwind "tune-cpu"="{tuning}" {widths} }}'

    def __init__(self, target: Target, declarations: dict[str, str]) -> None:
        self.target, self.declarations = target, declarations
        self.architecture = target.triple.split("-")[0]
        self.names: dict[Expr, str] = {}
        self.cells: list[str] = []
        self.lines: list[str] = []
        self.exits: list[str] = []
        self.count = 0

    def function(self, function: Function) -> str:
        self.names.update({each: f"%p{each.detail}" for each in function.parameters})
        self.block(function.body)
        header = self.header(function, ", ".join(map(self.typed, function.parameters)))
        return "\n".join([f"{header} {{", *self.cells, *self.lines, "  unreachable", "}"])

    def header(self, function: Function, parameters: str) -> str:
        linkage = "" if function.exported else "hidden "
        # On a cache line, or a short loop's speed would depend on the functions before it.
        return f"define {linkage}i64 @{function.name}({parameters}) #0 align 64"

    def pointer_type(self, pointer: Expr) -> str:
        return "ptr"

    def name(self, value: Expr) -> str:
        if value not in self.names:
            assert value.op == "constant", f"`{value.op}` is used before it is defined"
            self.names[value] = _constant(value)
        return self.names[value]

    def typed(self, value: Expr) -> str:
        type = self.pointer_type(value) if value.op == "pointer" else _type(value)
        return f"{type} {self.name(value)}"

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def let(self, text: str) -> str:
        name = f"%{self.fresh()}"
        self.lines.append(f"  {name} = {text}")
        return name

    def do(self, text: str, then: str | None = None) -> None:
        """Add a statement and, after one that jumps, the label that follows."""
        self.lines += [f"  {text}", f"{then}:"] if then else [f"  {text}"]

    def call(self, result: str, callee: str, arguments: Sequence[str]) -> str:
        """The text of a call. Each argument is a type, a space and a name."""
        types = (
            each[: each.index(">") + 1] if each[0] == "<" else each.split()[0] for each in arguments
        )
        if callee not in self.declarations:
            self.declarations[callee] = f"declare {result} @{callee}({', '.join(types)})"
        return f"call {result} @{callee}({', '.join(arguments)})"

    def block(self, block: Block) -> None:
        for instruction in block.instructions:
            if instruction.op in ("for", "unrolled", "forever", "leave", "if", "return"):
                self.control(instruction)
            elif instruction.operands and instruction.operands[0].op == "pointer":
                self.names[instruction] = self.access(instruction)
            else:
                self.names[instruction] = self.value(instruction)

    def value(self, value: Expr) -> str:
        op, operands, result = value.op, value.operands, _type(value)
        typed = [self.typed(operand) for operand in operands]
        if op in _BINARY:
            return self.binary(value, self.name(operands[1]))
        if op in _INTRINSICS:
            return self.let(self.call(result, f"llvm.{_INTRINSICS[op]}.{_suffix(value)}", typed))
        match op:
            case "neg":
                return self.let(f"fneg {typed[0]}")
            case "dot_pairs":
                pairs = _lanes_of("bfloat", 2 * value.lanes)
                factors = [f"{pairs} {self.let(f'bitcast {x} to {pairs}')}" for x in typed[:2]]
                callee = f"llvm.x86.avx512bf16.dpbf16ps.{32 * value.lanes}"
                return self.let(self.call(result, callee, [typed[2], *factors]))
            case "select":
                return self.let(f"select {', '.join(typed)}")
            case "convert":
                opcode = _conversion(operands[0].dtype, value.dtype)
                converted = self.let(f"{opcode} {typed[0]} to {result}")
                return self.let(f"freeze {result} {converted}") if "fpto" in opcode else converted
            case "bitcast":
                return self.let(f"bitcast {typed[0]} to {result}")
            case "from_half" | "to_half":
                return self.through_halves(value)
            case "splat":
                first = self.let(f"insertelement {result} poison, {typed[0]}, i32 0")
                zeros = f"<{value.lanes} x i32> zeroinitializer"
                return self.let(f"shufflevector {result} {first}, {result} poison, {zeros}")
            case "vector":
                return self.assemble(result, typed)
            case "shuffle":
                lanes = ", ".join(f"i32 {lane}" for lane in value.detail)
                return self.let(
                    f"shufflevector {', '.join(typed)}, <{value.lanes} x i32> <{lanes}>"
                )
            case "extract":
                return self.let(f"extractelement {typed[0]}, i32 {value.detail}")
            case "any":
                reduce = f"llvm.vector.reduce.or.{_suffix(operands[0])}"
                return self.let(self.call("i1", reduce, typed))
            case "pointer":
                return self.let(f"inttoptr {typed[0]} to {self.pointer_type(value)}")
            case "cell":
                name = f"%{self.fresh()}"
                self.cells.append(f"  {name} = alloca {_padded_type(value)}")
                return name
            case "get":
                held = self.let(f"load {_padded_type(value)}, ptr {self.name(operands[0])}")
                return self.unpadded(held, value)
            case "set":
                cell, new = operands
                self.do(f"store {self.padded(new)}, ptr {self.name(cell)}")
            case "call" if value.detail:
                return self.let(self.call("i64", value.detail, typed))
            case "call":
                callee = self.let(f"inttoptr {typed[0]} to ptr")
                return self.let(f"call i64 {callee}({', '.join(typed[1:])})")
            case "pause":
                self.do(self.call("void", *_PAUSES[self.architecture]))
            case "vacate":
                stem = _VECTOR_REGISTERS[self.architecture]
                clobbers = ",".join(f"~{{{stem}{n}}}" for n in range(self.target.registers))
                self.do(f'call void asm sideeffect "", "{clobbers}"()')
            case _:
                raise AssertionError(f"no LLVM for `{op}`")
        return ""

    def binary(self, value: Expr, right: str) -> str:
        left = value.operands[0]
        opcode = _BINARY[value.op][0 if left.dtype.is_float else 1 if left.dtype.is_signed else 2]
        return self.let(f"{opcode} {self.typed(left)}, {right}")

    def through_halves(self, value: Expr) -> str:
        (source,), halves = value.operands, _lanes_of("half", _padded_lanes(value))
        first, second = ("bitcast", "fpext") if value.op == "from_half" else ("fptrunc", "bitcast")
        half = self.let(f"{first} {self.padded(source)} to {halves}")
        return self.unpadded(self.let(f"{second} {halves} {half} to {_padded_type(value)}"), value)

    def padded(self, value: Expr) -> str:
        wider = self.resize(self.name(value), value.dtype, value.lanes, _padded_lanes(value))
        return f"{_padded_type(value)} {wider}"

    def unpadded(self, name: str, value: Expr) -> str:
        return self.resize(name, value.dtype, _padded_lanes(value), value.lanes)

    def resize(self, name: str, dtype: DType, lanes: int, wanted: int) -> str:
        if lanes == wanted:
            return name
        type = _lanes_of(_element(dtype), lanes)
        picks = ", ".join(f"i32 {n if n < lanes else 'poison'}" for n in range(wanted))
        return self.let(f"shufflevector {type} {name}, {type} poison, <{wanted} x i32> <{picks}>")

    def assemble(self, type: str, scalars: Sequence[str]) -> str:
        vector = "poison"
        for lane, scalar in enumerate(scalars):
            vector = self.let(f"insertelement {type} {vector}, {scalar}, i32 {lane}")
        return vector

    def access(self, access: Expr) -> str:
        pointer, offset, *stored = access.operands
        element, size = _element(pointer.dtype), pointer.dtype.itemsize
        address = self.let(f"getelementptr {element}, {self.typed(pointer)}, {self.typed(offset)}")
        data = "".join(map(self.typed, stored))
        if offset.lanes > 1:
            lanes = offset.lanes
            where = [f"<{lanes} x ptr> align {size} {address}", f"<{lanes} x i1> splat (i1 1)"]
            if stored:
                scatter = f"llvm.masked.scatter.{_suffix(stored[0])}.v{lanes}p0"
                self.do(self.call("void", scatter, [data, *where]))
                return ""
            gather = f"llvm.masked.gather.{_suffix(access)}.v{lanes}p0"
            return self.let(self.call(_type(access), gather, [*where, f"{_type(access)} poison"]))
        place, order = f"{self.pointer_type(pointer)} {address}", self.ordering(access)
        match access.op:
            case "load":
                return self.let(f"load {_type(access)}, {place}, align {access.detail or size}")
            case "atomic_load":
                return self.let(f"load atomic {element}, {place} {order}, align {size}")
            case "atomic_add" | "atomic_max":
                operation = "add" if access.op == "atomic_add" else "umax"
                return self.let(f"atomicrmw {operation} {place}, {data} {order}, align {size}")
            case "store":
                self.do(f"store {data}, {place}, align {access.detail or size}")
            case "atomic_store":
                self.do(f"store atomic {data}, {place} {order}, align {size}")
            case "prefetch" | "reserve":
                writes = int(access.op == "reserve")
                arguments = [place, f"i32 {writes}", f"i32 {access.detail}", "i32 1"]
                self.do(self.call("void", "llvm.prefetch.p0", arguments))
        return ""

    def ordering(self, access: Expr) -> str:
        return "seq_cst"

    def going_on(self, loop: Expr) -> str:
        """The test at a loop's end. Only with `ne` does LLVM's back end drop the counter."""
        start, stop = loop.operands
        if not start.op == stop.op == "constant":
            return "slt"
        length = stop.detail - start.detail
        return "ne" if length > 0 and length % loop.detail.detail == 0 else "slt"

    def conceal_sums(self, body: Block) -> dict[Expr, str]:
        """Rename the offsets that an innermost loop is given, and return their true names.

        LLVM would otherwise try every way to regroup their terms, for a third of its time.
        """
        if any(each.op in ("for", "forever") for each in body.walk()):
            return {}
        operands = (operand for each in body.walk() for operand in each.operands)
        given = (each for each in operands if each.home.depth < body.depth and _is_offset(each))
        names = {each: self.names[each] for each in given}
        self.names |= {each: self.let(f"freeze {self.typed(each)}") for each in names}
        return names

    def control(self, instruction: Expr) -> None:
        typed = [self.typed(operand) for operand in instruction.operands]
        body, after = self.fresh(), self.fresh()
        match instruction.op:
            case "for":
                outside = self.conceal_sums(instruction.blocks[0])
                start, stop = map(self.name, instruction.operands)
                before, latch, following = self.fresh(), self.fresh(), f"%{self.fresh()}"
                self.do(f"br label %{before}", then=before)
                surely_runs = instruction.blocks[0].floor is not instruction.blocks[0]
                runs = "true" if surely_runs else self.let(f"icmp slt i64 {start}, {stop}")
                self.do(f"br i1 {runs}, label %{body}, label %{after}", then=body)
                counter = self.let(f"phi i64 [{start}, %{before}], [{following}, %{latch}]")
                self.names[instruction.detail] = counter
                self.block(instruction.blocks[0])
                self.do(f"br label %{latch}", then=latch)
                self.do(f"{following} = add nsw i64 {counter}, {instruction.detail.detail}")
                again = self.let(f"icmp {self.going_on(instruction)} i64 {following}, {stop}")
                self.do(f"br i1 {again}, label %{body}, label %{after}", then=after)
                self.names |= outside
            case "unrolled":
                for trip in range(instruction.operands[1].detail):
                    self.names[instruction.detail] = str(trip)
                    self.block(instruction.blocks[0])
            case "forever":
                self.do(f"br label %{body}", then=body)
                self.exits.append(after)
                self.block(instruction.blocks[0])
                self.do(f"br label %{body}", then=self.exits.pop())
            case "leave":
                self.do(f"br label %{self.exits[-1]}", then=after)
            case "if":
                otherwise = self.fresh()
                self.do(f"br {typed[0]}, label %{body}, label %{otherwise}", then=body)
                self.block(instruction.blocks[0])
                self.do(f"br label %{after}", then=otherwise)
                for block in instruction.blocks[1:]:
                    self.block(block)
                self.do(f"br label %{after}", then=after)
            case "return":
                self.do(f"ret {typed[0]}", then=after)

"""Puts any op into an exact program, by way of the examples that its definition has.

Its operands are exact, so that ties and jumps fall the same way everywhere. Its results are not,
so they go only to streams that are compared with a tolerance.
"""

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ops import OPS
from ipuc.text.loader import parse
from ipuc.transforms.autodiff import autodiff
from tests.fuzz.expressions import Expressions
from tests.fuzz.writer import FLOATS, INTEGERS, fits
from tests.ops.cases import case_of

# A search keeps the best few of sums that rounding may put in either order.
_LEFT_OUT = ("ctc_beam_search_decoder", "identity_loss", "ipu_copy", "random_seed")
_EXAMPLES = [op.examples for name, op in OPS.items() if op.examples and name not in _LEFT_OUT]
_RESULTS = [", ".join(f"y{n}" for n in range(count)) for count in (1, 2, 3, 4)]


def _results(call, types, is_differentiated=False):
    """The types that a call gives, or None if it is refused."""
    names = [f"x{number}" for number in range(len(types))]
    head = "".join(f"h2d_stream {x}: {type}\n" for x, type in zip(names, types, strict=True))
    head += "graph main {\n" + "".join(f"{x} = host_load({x})\n" for x in names)
    for results in _RESULTS:
        first = results.split(",")[0]
        slope = f"slope = grad(sum({first}), wrt=x0)" * is_differentiated
        try:
            module = parse(f"{head}{results} = {call.format(*names)}\nnop({first})\n{slope}\n}}")
            autodiff(module)
        except Error:
            continue
        made = {value.name: value.type for value in module.entries[0].body.defined}
        if first in made:
            return [made[name] for name in results.split(", ")]
    return None


class Catalogue(Expressions):
    def any_op(self):
        case = case_of(self.one_of(self.one_of(_EXAMPLES)))
        given = [*map(TensorType.of, case.operands)]
        for types in (*(self.varied(given, share) for share in (0.8, 0.4, 0)), given):
            if all(fits(type.shape[-4:]) for type in types) and (
                made := _results(case.call, types)
            ):
                break
        else:
            return
        if not all(fits((type.size,)) for type in made):
            return
        start = len(self.lines)
        operands, names = [*map(self.argument, types)], [self.name("t") for _ in made]
        self.emit(f"{', '.join(names)} = {case.call.format(*operands)}")
        for name, type in zip(names, made, strict=True):
            self.store_near(name, type)
        if types and self.chance(0.5) and _results(case.call, types, is_differentiated=True):
            weights = self.argument(made[0])
            # Infinity times a sum that cancels is NaN or not, as the sum happens to round.
            if not any("inf," in line for line in self.lines[start:]):
                self.store_near(f"grad(sum({names[0]} * {weights}), wrt={operands[0]})", types[0])

    def varied(self, types, share):
        """With other element types, and other sizes for a share of the extents."""
        dtypes = {"f32": self.one_of(["f32", "f32", *FLOATS]), "i32": self.one_of(INTEGERS)}
        extents = {n for type in types for n in type.shape if n > 1}
        sizes = {n: self.one_of(self.extents) for n in sorted(extents) if self.chance(share)}
        return [
            TensorType(
                DType[dtypes.get(type.dtype.name, type.dtype.name)],
                tuple(sizes.get(n, n) for n in type.shape),
            )
            for type in types
        ]

    def argument(self, type):
        """Small numbers. At times floats have special values, and integers zeros."""
        dtype, name = type.dtype.name, self.name("a")
        x = self.operand(dtype if dtype in FLOATS + INTEGERS else "f32", type.shape)
        if type.dtype.is_float:
            text = f"fmod({self.tame(x)}, 5) * 0.5"
            if self.chance(0.15):
                special = self.one_of(["nan", "inf", "-inf", "-0.0"])
                text = f"where({x} == {self.between(1, 4)}, {special}, {text})"
        else:
            text = f"{x} > 1" if dtype == "bool" else f"fmod({x}, 8){' | 1' * self.chance(0.9)}"
        self.emit(f"{name}: {type} = cast({text}, {dtype})")
        return name

    def store_near(self, text, type):
        self.declarations.append(f"d2h_stream {(stream := self.name('near'))}: {type}")
        self.emit(f"host_store({stream}, {text})")

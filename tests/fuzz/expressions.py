"""Random expressions. Each takes a tensor and gives another, or None if it doesn't apply."""

import math

import numpy as np

from tests.fuzz.writer import Writer, fits


class Expressions(Writer):
    def expression(self, x):
        kinds = [self.unary, self.binary, self.binary, self.binary, self.view, self.part, self.join]
        kinds += [self.reduction, self.product, self.by_rows, self.scattered]
        kinds += [self.product] * 4 * self.is_round + [self.collective] * 2 * (self.replicas > 1)
        while (result := self.one_of(kinds)(x)) is None:
            pass
        return result

    def unary(self, x):
        if not self.is_exact:
            op = self.one_of(["tanh", "sigmoid", "sin", "gelu", "erf", "negate"])
            return self.like(x, f"{op}({self.tame(x)})", bound=self.limit)
        if self.chance(0.4):
            return self.cast(x, self.one_of(self.dtypes))
        form = self.one_of(["abs({})", "maximum({}, 1)", "{} + 3", "{} // 3", "{} * 2", "sign({})"])
        return self.like(x, form.format(self.tame(x)), bound=2 * min(x.bound, self.limit) + 3)

    def binary(self, x):
        a, b = self.random.sample([self.tame(x), self.tame(self.broadcastable(x))], 2)
        forms = [(f"{a} + {b}", a.bound + b.bound), (f"{a} - {b}", a.bound + b.bound)]
        forms += [(f"{a} * {b}", a.bound * b.bound)]
        if self.is_exact:
            choices = f"minimum({a}, {b})", f"where({a} > 1, {a}, {b})"
            forms += [(text, max(a.bound, b.bound)) for text in choices]
        text, bound = self.one_of(forms)
        return self.like(x, text, bound=bound)

    def view(self, x):
        rank, kind = len(x.shape), self.between(0, 3)
        order = self.random.sample(range(rank), rank)
        permuted = [x.shape[axis] for axis in order]
        if kind == 0 and rank > 1:
            return self.like(x, f"transpose({x}, {order})", permuted)
        if kind == 1 and rank:
            return self.like(x, f"flip({x}, {order[0]})")
        if kind == 2:
            cut = self.between(0, rank)
            shape = self.one_of([permuted, [math.prod(permuted[:cut]), *permuted[cut:]]])
            return self.like(x, f"reshape({x}, {shape})", shape) if fits(shape) else None
        shape = [self.one_of(self.extents), *x.shape]
        return self.like(x, f"broadcast_to({x}, {shape})", shape) if fits(shape) else None

    def part(self, x):
        subscript, shape = self.subscript(x.shape)
        return self.like(x, f"{x}{subscript}", shape)

    def join(self, x):
        if not x.shape:
            return None
        axis, shape = self.random.randrange(len(x.shape)), list(x.shape)
        more = self.one_of([0, 1, 3, shape[axis]])
        other, shape[axis] = [*shape[:axis], more, *shape[axis + 1 :]], shape[axis] + more
        if not fits(shape):
            return None
        if self.chance(0.3):
            widths = [[(a - b) // 2, (a - b + 1) // 2] for a, b in zip(shape, x.shape, strict=True)]
            return self.like(x, f"pad({x}, {widths})", shape)
        a, b = self.random.sample([x, self.operand(x.dtype, other)], 2)
        return self.like(x, f"concat([{a}, {b}], axis={axis})", shape, max(a.bound, b.bound))

    def reduction(self, x):
        if not x.shape:
            return None
        axes = self.random.sample(range(len(x.shape)), self.between(1, len(x.shape)))
        count, keeps = math.prod(x.shape[axis] for axis in axes), self.chance(0.5)
        others = ["max", "min", "argmax", "any"] if self.is_exact else ["mean", "logsumexp"]
        op, x = self.one_of(["sum", self.one_of(others)]) if count else "sum", self.tame(x)
        axes = axes[0] if op == "argmax" else axes
        shape = np.empty(x.shape, bool).any(tuple(np.ravel(axes)), keepdims=keeps).shape
        arguments = f"axis={axes}, keepdims={str(keeps).lower()}"
        if op == "argmax":
            return self.let(f"argmax({x}, {arguments})", "i32", shape, 0)
        if op == "any":
            return self.like(x, f"cast(any({x} > 3, {arguments}), {x.dtype})", shape, 1)
        bound = x.bound * count if op == "sum" else x.bound + 12
        return self.like(x, f"{op}({x}, {arguments})", shape, bound)

    def product(self, x):
        if len(x.shape) < 2:
            return None
        (*batch, rows, columns), extent = x.shape, self.one_of(self.extents)
        is_left, own_batch = self.chance(0.6), self.one_of([batch, []])
        depth = columns if is_left else rows
        other = (*own_batch, *((depth, extent) if is_left else (extent, depth)))
        shape = (*batch, *((rows, extent) if is_left else (extent, columns)))
        if not (fits(other) and fits(shape) and depth < 2000):
            return None
        a, b = self.tame(x), self.tame(self.operand(x.dtype, other))
        text = f"{a} @ {b}" if is_left else f"{b} @ {a}"
        return self.like(x, text, shape, a.bound * b.bound * depth)

    def by_rows(self, x):
        """A reduction whose result goes back to each element, as in a softmax."""
        if not x.shape or 0 in x.shape:
            return None
        x, axis = self.tame(x), self.one_of([-1, -1, 0])
        if self.is_exact:
            return self.like(x, f"max({x}, axis={axis}, keepdims=true) - {x}", bound=2 * x.bound)
        if self.chance(0.5):
            return self.like(x, f"softmax({x}, axis={axis})", bound=1)
        weight, bias = (self.tame(self.operand(x.dtype, x.shape[-1:])) for _ in range(2))
        return self.like(x, f"layer_norm({x}, {weight}, {bias}, eps=0.1)", bound=20)

    def scattered(self, x):
        if not x.shape or 0 in x.shape:
            return None
        axis, shape = self.random.randrange(len(x.shape)), list(x.shape)
        shape[axis] = self.one_of(self.extents)
        if not fits(shape):
            return None
        indices = self.indices(shape, x.shape[axis])
        if self.chance(0.3):
            return self.like(x, f"take_along_axis({x}, {indices}, axis={axis})", shape)
        x, updates = self.tame(x), self.tame(self.operand(x.dtype, shape))
        text = f"{self.one_of(['scatter', 'scatter_add'])}({x}, {indices}, {updates}, axis={axis})"
        return self.like(x, text, bound=x.bound + updates.bound * shape[axis])

    def collective(self, x):
        x, shape = self.tame(x), (self.replicas, *x.shape)
        if self.chance(0.3) and fits(shape):
            return self.like(x, f"reshape(all_gather({x}), {list(shape)})", shape)
        op = self.one_of(["add", "max", "min"] if self.is_exact else ["add", "mean"])
        return self.like(x, f'all_reduce({x}, op="{op}")', bound=x.bound * self.replicas)

    def chain(self, x, longest):
        for _ in range(self.between(1, longest)):
            x = self.expression(x)
        return x

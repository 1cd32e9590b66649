"""Splits a region into a forward half and a backward half."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ipuc.dtypes import TensorType
from ipuc.ir.builder import Builder
from ipuc.ir.graph import Node, Region, Value
from ipuc.ops import arithmetic
from ipuc.ops.tensor import Tensor
from ipuc.transforms.autodiff.sweep import Rules, Sweep
from ipuc.transforms.prune import live_inputs
from ipuc.transforms.rewriter import Rewriter, values_of
from ipuc.transforms.trivial import activations_of, trivial_nodes, unchecked, views_of


class Halves(NamedTuple):
    forward: Region
    backward: Region
    """From the seeds and the totals so far, to the wanted gradients. It captures from `forward`."""
    residuals: tuple[Value, ...]
    """What `forward` must keep for `backward`."""


def split(
    rules: Rules,
    region: Region,
    *,
    seeded: Sequence[int],
    wanted: Sequence[Value],
    totals: Sequence[Value] = (),
    varied: Iterable[Value],
    known: Collection[Value],
    is_repeated: bool = False,
) -> Halves:
    """Differentiate a region.

    Gradients flow into the results at the positions `seeded`, and out to `wanted` and `totals`.
    Those of `totals` add to a sum so far, which is at least `f32`: a narrower one would stop
    growing. The backward half can have the parameters in `known`, and all captures, without
    anything being kept.
    """
    builder = Builder()
    sweep = Sweep(builder, rules, rules.dependence.downstream(region.nodes, varied))
    results = [region.results[position] for position in seeded]
    seeds = [_seed(each, each.type) for each in results]
    sums = {each: _seed(each, TensorType(each.type.dtype.wide, each.type.shape)) for each in totals}

    def total(value: Value) -> Tensor:
        if sums[value].type == value.type:
            return sweep.gradient(value)
        return Tensor(builder, sums[value]) + arithmetic.widen(sweep.gradient(value))

    def fill() -> list[Value]:
        for value, seed in (*zip(results, seeds, strict=True), *sums.items()):
            if seed.type == value.type:
                sweep.add(value, Tensor(builder, seed))
        sweep.run(region.nodes)
        return values_of([*map(sweep.gradient, wanted), *map(total, totals)])

    backward = sweep.backward(region.nodes, [*seeds, *sums.values()], fill)
    forward = Region(region.parameters, tuple(sweep.forward(region.nodes)), region.results)
    trivial = trivial_nodes(forward, known, backward.captures, casts=is_repeated)
    again = tuple(map(unchecked, trivial))
    again += activations_of(forward, set(backward.captures).difference(*(n.outputs for n in again)))
    backward = _after(again, backward)
    if views := views_of(forward, live_inputs(backward)):
        backward = _after(views, backward)
    kept = (each for each in backward.captures if each in forward.defined and each not in known)
    return Halves(forward, backward, tuple(kept))


def _after(again: tuple[Node, ...], backward: Region) -> Region:
    """A backward half that first runs some forward nodes again, in the place of capturing."""
    return Rewriter().region(Region(backward.parameters, again + backward.nodes, backward.results))


def _seed(value: Value, type: TensorType) -> Value:
    return Value(type, value.name and f"{value.name}.grad")

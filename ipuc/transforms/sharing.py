"""How replicas share a training step: whose gradients add up, and who updates what."""

from collections.abc import Mapping
from typing import NamedTuple

from ipuc.dtypes import Shape, TensorType
from ipuc.groups import Grouping
from ipuc.ir.declarations import Variable
from ipuc.ops.arithmetic import square, to_dtype
from ipuc.ops.collectives import all_gather, all_reduce, from_pieces, own_piece, reduce_scatter
from ipuc.ops.maths import sqrt
from ipuc.ops.reductions import sum_
from ipuc.ops.tensor import Tensor


class Sharing(NamedTuple):
    replicas: int
    shards: bool
    """Whether each replica updates only a flat piece of a variable, and has only its state."""

    def _grouping(self, variable: Variable) -> Grouping:
        return variable.grouping or Grouping(self.replicas)

    def _pieces(self, variable: Variable) -> int:
        return self._grouping(variable).size if self.shards else 1

    def _copies(self, variable: Variable) -> int:
        """How many replicas get the same gradient."""
        return self._grouping(variable).size // self._pieces(variable)

    def part_shape(self, variable: Variable) -> Shape:
        pieces = self._pieces(variable)
        return (-(-variable.type.size // pieces),) if pieces > 1 else variable.type.shape

    def state_grouping(self, variable: Variable) -> Grouping | None:
        return Grouping(1) if self._pieces(variable) > 1 else variable.grouping

    def summed(self, variable: Variable, gradient: Tensor) -> Tensor:
        if (grouping := self._grouping(variable)).size == 1:
            return gradient
        total = (reduce_scatter if self.shards else all_reduce)(gradient, "add", *grouping)
        total.value.name = f"{variable.name}.summed"
        return total

    def part(self, variable: Variable, weight: Tensor) -> Tensor:
        return own_piece(weight, self._grouping(variable)) if self._pieces(variable) > 1 else weight

    def whole(self, variable: Variable, part: Tensor) -> Tensor:
        if self._pieces(variable) == 1:
            return part
        pieces = all_gather(part, 0, "concat", *self._grouping(variable))
        return from_pieces(pieces, TensorType(part.dtype, variable.type.shape))

    def own_norm(self, variable: Variable, part: Tensor) -> Tensor:
        """Of one group's tensor."""
        total = sum_(square(part))
        is_whole = self._pieces(variable) == 1
        return sqrt(total if is_whole else all_reduce(total, "add", *self._grouping(variable)))

    def norm(self, parts: Mapping[Variable, Tensor]) -> Tensor:
        """Of all groups' tensors together, in the widest of their types."""
        dtype = max((each.dtype for each in parts.values()), key=lambda each: each.itemsize)
        totals = {variable: to_dtype(sum_(square(x)), dtype) for variable, x in parts.items()}
        if self._are_alike(parts):
            first, *others = totals.values()
            return sqrt(sum(others, start=first))
        first, *others = (total / self._copies(variable) for variable, total in totals.items())
        return sqrt(all_reduce(sum(others, start=first), "add", self.replicas))

    def everywhere(self, condition: Tensor) -> Tensor:
        return all_reduce(condition, "and", self.replicas) if self.replicas > 1 else condition

    def _are_alike(self, parts: Mapping[Variable, Tensor]) -> bool:
        return all(self._copies(variable) == self.replicas for variable in parts)

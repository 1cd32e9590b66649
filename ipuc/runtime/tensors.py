"""The memory of a bundle's tensors, and the tables through which native code finds it."""

from collections.abc import Sequence

import numpy as np

from ipuc.bundle import abi
from ipuc.bundle.buffers import Buffers
from ipuc.bundle.contents import NativeCode, StoredTensor
from ipuc.bundle.signature import Signature
from ipuc.dtypes import Array
from ipuc.runtime.memory import address_of, resident


class Tensors:
    """Each replica has its own variables. They share the constants."""

    def __init__(
        self, signature: Signature, stored: Sequence[StoredTensor], code: NativeCode
    ) -> None:
        self._signature, self._code = signature, code
        self._names = [tensor.name or "" for tensor in stored]
        values = dict(zip(self._names, (tensor.values for tensor in stored), strict=True))
        self.buffers = Buffers(signature, {name: values[name] for name in signature.buffers})
        self._residents = self.buffers.residents()
        self._arrays = [[] if each.name in self.buffers else self._copies(each) for each in stored]
        named = dict(zip(self._names, self._arrays, strict=True))
        self.variables = {name: named[name] for name in signature.variables}
        self._table = np.zeros((len(signature.share.own), len(code.tensors)), np.uint64)
        self._rows = np.array([*map(address_of, self._table)], np.uint64)
        self.address, self._is_linked = address_of(self._rows), False

    def _copies(self, tensor: StoredTensor) -> list[Array]:
        name, own = tensor.name or "", self._signature.share.own
        if name == abi.REPLICA_INDEX:
            firsts = [np.array(replica, np.int32) for replica in own]
        else:
            firsts = self._signature.per_replica(name, tensor.type, tensor.values)
        if name in self._residents:
            for array, first in zip(self._residents[name], firsts, strict=True):
                array[...] = first
            return self._residents[name]
        blocks = self._code.blocks.get(name)
        if name not in self._signature.variables and name not in self._code.hidden:
            return [resident(tensor, blocks)] * len(own)
        return [
            resident(tensor._replace(values=first), blocks, may_keep=number == 0)
            for number, first in enumerate(firsts)
        ]

    def per_replica(self, position: int) -> list[Array]:
        """The tensor at this position among the bundle's."""
        return self._arrays[position] or self.buffers.per_replica(self._names[position])

    def link(self) -> None:
        """Fill in the tables. Until then, remote buffers may yet get files."""
        if not self._is_linked:
            for place, position in enumerate(self._code.tensors):
                self._table[:, place] = [*map(address_of, self.per_replica(position))]
            self._is_linked = True

    def reconcile(self) -> None:
        """Replicas may have stopped in different places. They must be in step for the next run."""
        for name in self._signature.deciding:
            first, *others = self.variables[name]
            for other in others:
                other[...] = first

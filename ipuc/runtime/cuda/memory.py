"""A bundle's tensors in the GPU's memory, and their copies on the host."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ipuc.bundle import abi
from ipuc.bundle.contents import Bundle
from ipuc.dtypes import Array
from ipuc.runtime.cuda.driver import Device
from ipuc.runtime.memory import address_of
from ipuc.runtime.tensors import Tensors

_ALIGNMENT = 256


class DeviceMemory(Mapping[str, Sequence[Array]]):
    """As a mapping, it gives each variable's live arrays. They cross only when they are wanted.

    Remote buffers, and the variables that live in them, stay on the host, where kernels reach them.
    """

    def __init__(
        self, device: Device, bundle: Bundle, tensors: Tensors, scratch_bytes: int
    ) -> None:
        self._device, self._tensors, self.is_busy = device, tensors, False
        code, signature = bundle.code, bundle.signature
        owners = {name: name for name in signature.buffers}
        owners |= {v: name for name, each in signature.buffers.items() for v in each.residents}
        names = {position: bundle.tensors[position].name or "" for position in code.tensors}
        self._positions, self._shifts = code.tensors, dict[str, int]()
        self.addresses: list[list[int]] = []
        """Each replica's, for each tensor of the code's table."""
        self._remote = {at: owners[name] for at, name in names.items() if name in owners}
        arrays = {at: tensors.per_replica(at) for at in names if at not in self._remote}

        arena = abi.aligned(abi.arenas_span(code.arenas), _ALIGNMENT)
        size, offsets = arena * signature.share.replicas, {}
        for key, array in {id(x): x for each in arrays.values() for x in each}.items():
            offsets[key], size = size, size + abi.aligned(array.nbytes, _ALIGNMENT)
        start = device.allocate(size + scratch_bytes)
        self.arenas = [start + arena * replica for replica in signature.share.own]
        self.scratch = start + size

        self._addresses = {
            at: [start + offsets[id(x)] for x in each] for at, each in arrays.items()
        }
        self._copies: dict[str, dict[int, Array]] = {}
        for at, each in arrays.items():
            if names[at] not in code.hidden or names[at] == abi.REPLICA_INDEX:
                copies = zip(self._addresses[at], each, strict=True)
                self._copies.setdefault(names[at], {}).update(copies)
        self._newer_on_host, self._newer_on_device = set(self._copies), set[str]()

    def link(self) -> None:
        """Remote buffers get their memory only now, as on a CPU."""
        if len(self.addresses) == len(self._positions):
            return
        shifts = self._shifts
        for at, owner in self._remote.items():
            if owner not in shifts and (buffer := self._tensors.buffers[owner]).size:
                shifts[owner] = self._device.reach(buffer) - address_of(buffer)
            on_host = map(address_of, self._tensors.per_replica(at))
            self._addresses[at] = [address + shifts.get(owner, 0) for address in on_host]
        self.addresses = [self._addresses[at] for at in self._positions]

    def __getitem__(self, name: str) -> Sequence[Array]:
        self.fetch([name])
        return self._tensors.variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors.variables)

    def __len__(self) -> int:
        return len(self._tensors.variables)

    def fetch(self, names: Iterable[str]) -> None:
        for name in self._newer_on_device.intersection(names):
            self._device.enter()
            for address, array in self._copies[name].items():
                self._device.copy(address_of(array), address, array.nbytes)
            self._device.finish()
            if not self.is_busy:
                self._newer_on_device.remove(name)

    def host_changes(self, names: Iterable[str]) -> None:
        """Say so before the change."""
        self.fetch(changed := self._copies.keys() & names)
        self._newer_on_host |= changed

    def device_changes(self, names: Iterable[str]) -> None:
        """Before work that may write to these, and may read any."""
        for name in sorted(self._newer_on_host):
            for address, array in self._copies[name].items():
                self._device.copy(address, address_of(array), array.nbytes)
            self._newer_on_host.remove(name)
        self._newer_on_device |= self._copies.keys() & names

"""What every machine that runs a bundle does, on whatever processor."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ipuc.bundle.calls import HostCalls
from ipuc.bundle.contents import Bundle
from ipuc.bundle.ranks import Ranks
from ipuc.runtime.profile import Profile
from ipuc.runtime.tensors import Tensors


class CompiledMachine:
    """It has the tensors on the host, and knows which entries' derived values are out of date."""

    def __init__(self, bundle: Bundle, ranks: Ranks) -> None:
        self.signature = bundle.signature.shared_as(ranks.share(bundle.signature.share.replicas))
        self._code, self.ranks = bundle.code, ranks
        self.files, self._calls = bundle.files, HostCalls(bundle.signature)
        self._tensors = Tensors(self.signature, bundle.tensors, bundle.code)
        self.buffers = self._tensors.buffers
        self.profile: Profile | None = None
        self._stale = set(self._code.derivations)
        self._latest: str | None = None
        """The entry that has run last, if it can run again at once."""

    def bind_functions(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._calls.bind(functions)

    def note_changes(self, variables: Iterable[str]) -> None:
        self._outdate(variables)

    def _outdate(self, variables: Iterable[str]) -> None:
        changed, derivations = set(variables), self._code.derivations.items()
        self._stale |= {name for name, each in derivations if not changed.isdisjoint(each.sources)}
        self._latest = None

    def _turn_to(self, entry: str) -> None:
        if entry in self._stale:
            self._derive(self._code.derivations[entry].number)
            self._stale.remove(entry)
        self._outdate(self._code.writes[entry])
        self._latest = entry

    def _derive(self, number: int) -> None:
        """Run the code's entry at this position, once."""
        raise NotImplementedError

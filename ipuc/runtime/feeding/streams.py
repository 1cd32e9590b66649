"""Finding entries and streams by the names that a user gives."""

from collections.abc import Collection, Iterable

from ipuc.bundle.signature import Entry, Signature
from ipuc.errors import Error, nearest


def find_entry(signature: Signature, name: str) -> Entry:
    if name not in signature.entries:
        hint = suggest(name, signature.entries, "entries")
        raise Error(f"the program has no entry `{name}`", hint=hint)
    return signature.entries[name]


def check_input(signature: Signature, entry: Entry, name: str) -> None:
    if name not in entry.inputs:
        owners = [other.name for other in signature.entries.values() if name in other.inputs]
        hint = _point_to(owners) or suggest(name, entry.inputs, "inputs")
        raise Error(f"the entry `{entry.name}` has no input `{name}`", hint=hint)


def check_output(signature: Signature, entry: Entry, name: str) -> None:
    if name not in entry.outputs:
        owners = [other.name for other in signature.entries.values() if name in other.outputs]
        hint = _point_to(owners) or suggest(name, entry.outputs, "outputs")
        raise Error(f"the entry `{entry.name}` has no output `{name}`", hint=hint)


def missing_inputs(entry: Entry, given: Collection[str], runs: int | None) -> list[str]:
    """The inputs that would be loaded, and that nothing feeds."""
    if runs == 0:
        return []
    loaded = [name for name, port in entry.inputs.items() if port.transfers != 0]
    return [name for name in loaded if name not in given]


def require_inputs(entry: Entry, given: Collection[str], runs: int | None) -> None:
    if missing := missing_inputs(entry, given, runs):
        lines = [f"\n  {name}: {entry.inputs[name].type}" for name in missing]
        raise Error(f"the entry `{entry.name}` needs inputs that were not given:{''.join(lines)}")


def suggest(name: object, known: Collection[str], kind: str) -> str:
    """A hint for an unknown name: the nearest known one, or else what there is."""
    if not known:
        return f"there are no {kind}"
    return nearest(str(name), known) or f"the {kind} are {listing(known)}"


def listing(names: Iterable[str]) -> str:
    """Names for a message; a model may have hundreds."""
    quoted = [f"`{name}`" for name in names]
    shown = ", ".join(quoted[:12])
    return f"{shown} and {len(quoted) - 12} more" if len(quoted) > 12 else shown


def _point_to(owners: list[str]) -> str | None:
    return f"it belongs to the entry `{owners[0]}`" if owners else None

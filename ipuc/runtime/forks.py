"""A forked process has only the thread that forked, so what involves others must start again."""

import os
import weakref
from collections.abc import Callable
from typing import Any

_renewals: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


def renew_after_fork[Owner](owner: Owner, renew: Callable[[Owner], None]) -> None:
    """Call `renew(owner)` in each forked process, for as long as the owner lives."""
    _renewals[owner] = renew


def _renew_all() -> None:
    for owner, renew in list(_renewals.items()):
        renew(owner)


os.register_at_fork(after_in_child=_renew_all)

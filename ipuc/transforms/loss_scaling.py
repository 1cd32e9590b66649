"""Loss scaling, which keeps small gradients from vanishing in `f16`. It follows `GradScaler`."""

import functools
from collections.abc import Callable, Iterable
from typing import Literal

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ops import control
from ipuc.ops.arithmetic import clip, detach, to_dtype, where
from ipuc.ops.definition import as_tensor
from ipuc.ops.logic import isfinite
from ipuc.ops.optimizers import Setting
from ipuc.ops.reductions import all_
from ipuc.ops.tensor import Tensor
from ipuc.ops.views import reshaped
from ipuc.transforms.training_state import Store

_FIRST = 2.0**16
_GREATEST_HALF = 65504
_LEAST, _MOST = 2.0**-24, 2.0**100
"""An automatic scale that reached 0, even as an `f16`, or infinity would never come back."""


def all_finite(gradients: Iterable[Tensor]) -> Tensor:
    return functools.reduce(Tensor.__and__, (all_(isfinite(each)) for each in gradients))


class LossScale:
    """One step's scale."""

    def __init__(self, store: Store, scale: Setting | Literal["auto"], interval: int) -> None:
        self._store, self._interval = store, interval
        self._variable, self._fixed = None, scale if isinstance(scale, int | float) else None
        if isinstance(scale, str):
            self._variable = store.frozen("loss_scale.value", TensorType(DType.f32), _FIRST)
            scale = store.read(self._variable)
        self._scale = detach(as_tensor(store.builder, scale, DType.f32))

    def seed(self, loss: Tensor) -> Tensor:
        if self._fixed and loss.dtype is DType.f16 and self._fixed > _GREATEST_HALF:
            message = f"a `loss_scale` of {self._fixed} overflows this {loss.dtype} loss"
            raise Error(message, hint="compute the loss in f32")
        return reshaped(to_dtype(self._scale, loss.dtype), loss.shape)

    def unscaled(self, gradient: Tensor) -> Tensor:
        return gradient * (1 / to_dtype(self._scale, gradient.dtype))

    def unless_overflowed(self, finite: Tensor, update: Callable[[], None]) -> None:
        """Build the update under the condition that all is finite, and then adjust the scale."""
        store, builder = self._store, self._store.builder

        def skip() -> None:
            skipped = store.frozen("loss_scale.skipped", TensorType(DType.i64))
            store.write(skipped, store.read(skipped) + 1)

        branches = [builder.region((), functools.partial(_acting, act)) for act in (update, skip)]
        control.add_block(builder, control.if_, [finite], {}, *branches)
        if self._variable:
            tracker = store.frozen("loss_scale.growth_tracker", TensorType(DType.i32))
            streak = where(finite, store.read(tracker) + 1, 0)
            grows = streak >= self._interval
            store.write(tracker, where(grows, 0, streak))
            scale = where(finite, where(grows, self._scale * 2, self._scale), self._scale / 2)
            store.write(self._variable, clip(scale, _LEAST, _MOST))


def _acting(act: Callable[[], None]) -> tuple[()]:
    act()
    return ()

"""What training keeps between steps, in frozen variables with stable names."""

from typing import Any

import numpy as np

from ipuc.dtypes import DType, TensorType
from ipuc.errors import Error
from ipuc.ir.builder import Builder
from ipuc.ir.declarations import Given, RemoteBuffer, Variable
from ipuc.ops import state
from ipuc.ops.arithmetic import detach, to_dtype
from ipuc.ops.optimizers import Setting
from ipuc.ops.tensor import Tensor
from ipuc.transforms.sharing import Sharing


class Store:
    """A module's variables, with those that its `train` blocks add."""

    def __init__(self, builder: Builder, variables: tuple[Variable, ...]) -> None:
        self.builder = builder
        self.variables = {variable.name: variable for variable in variables}

    def frozen(self, name: str, type: TensorType, start: float = 0, **fields: Any) -> Variable:
        """A part of the state. A program may declare it itself, to read it or to set its start."""
        initial = Given(np.array(start, type.dtype.numpy))
        fresh = Variable(name, type, "frozen var", initial, self.builder.span, **fields)
        variable = self.variables.setdefault(name, fresh)
        if (variable.type, variable.kind) != (type, "frozen var"):
            message = f"the optimiser needs the name `{name}` for a frozen var of type {type}"
            raise Error(message).note("it is declared here", variable.span)
        return variable

    def home(self, owner: str, type: TensorType) -> tuple[RemoteBuffer, int] | None:
        """A remote buffer for a part of the state, unless that has its place already."""
        if owner in self.variables:
            return None
        name, zero = f"{owner}.remote", Given(np.zeros((), type.dtype.numpy))
        if name in self.variables:
            message = f"the optimiser needs the name `{name}` for a remote buffer"
            raise Error(message).note("it is declared here", self.variables[name].span)
        table = TensorType(type.dtype, (1, *type.shape))
        buffer = RemoteBuffer(name, table, "remote_buffer", zero, self.builder.span)
        self.variables[name] = buffer
        return buffer, 0

    def read(self, variable: Variable) -> Tensor:
        return state.read.apply(self.builder, variable)[0]

    def write(self, variable: Variable, value: Tensor) -> Tensor:
        """Set a variable to a value that no later gradient looks behind."""
        value = detach(value) if value.dtype.is_float else value
        value.value.name = variable.name
        state.write.apply(self.builder, variable, value)
        return value


class OptimizerState:
    """An optimiser's state for one variable, named `VARIABLE.OPTIMISER.PART`."""

    def __init__(
        self, store: Store, variable: Variable, optimizer: str, sharing: Sharing, is_remote: bool
    ) -> None:
        self._store, self._variable = store, variable
        self._sharing, self._is_remote = sharing, is_remote
        self._prefix = f"{variable.name}.{optimizer}."
        self.dtype = variable.type.dtype.wide

    def read(self, part: str, type: TensorType | None = None) -> Tensor:
        store, sharing, name = self._store, self._sharing, self._prefix + part
        if type:
            return store.read(store.frozen(name, type))
        type = TensorType(self.dtype, sharing.part_shape(self._variable))
        home = store.home(name, type) if self._is_remote else None
        grouping = sharing.state_grouping(self._variable)
        groups = sharing.replicas // grouping.size if grouping else 1
        return store.read(store.frozen(name, type, home=home, grouping=grouping, groups=groups))

    def write(self, part: str, value: Tensor) -> Tensor:
        return self._store.write(self._store.variables[self._prefix + part], value)

    def scalar(self, setting: Setting, dtype: DType | None = None) -> Any:
        return to_dtype(setting, dtype or self.dtype) if isinstance(setting, Tensor) else setting

    def norm(self, x: Tensor) -> Tensor:
        return self._sharing.own_norm(self._variable, x)

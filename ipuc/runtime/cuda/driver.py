"""One session's use of the GPU, through NVIDIA's driver. Only this file has its bindings."""

import contextlib
import ctypes
import enum
import functools
import gc
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from ipuc.bundle.commands import Launch, Multiply
from ipuc.dtypes import Array, DType, TensorType
from ipuc.errors import Error
from ipuc.runtime.cuda.cublas import WORKSPACE_BYTES, Cublas
from ipuc.runtime.memory import address_of, array_at

INSTALL = "install it with `pip install 'ipuc[cuda]'`"
_OLDEST, _OLDEST_FOR_BF16 = (7, 5), (8, 0)
_OLDEST_CUDA = 13
_FOR_THE_CPU = "to run it on the CPU, compile it with `--target native`"
_NOT_RECORDING = threading.RLock()


class Queue(enum.IntEnum):
    """The work in one goes in order, and beside that in the others."""

    COMPUTE, INBOUND, OUTBOUND = range(3)


class Device:
    """The first GPU that `CUDA_VISIBLE_DEVICES` leaves. Closing frees all that was made here."""

    def __init__(self) -> None:
        self._cuda = cuda = _driver()
        self._made, self._process = contextlib.ExitStack(), os.getpid()
        self._device = self._call(cuda.cuDeviceGet, 0)
        self.name = self._call(cuda.cuDeviceGetName, 256, self._device).split(b"\0")[0].decode()
        self._require_capability(_OLDEST, "ipuc needs")
        self._processors = self._attribute("MULTIPROCESSOR_COUNT")
        self._context = self._call(cuda.cuDevicePrimaryCtxRetain, self._device)
        self._made.callback(cuda.cuDevicePrimaryCtxRelease, self._device)
        self.enter()
        flags = cuda.CUstream_flags.CU_STREAM_NON_BLOCKING
        self._queues = [self._make(cuda.cuStreamDestroy, cuda.cuStreamCreate, flags) for _ in Queue]
        self._functions: dict[str, Any] = {}

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        status, *results = function(*arguments)
        if status == self._cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise Error(f"the GPU's driver has run out of memory, in {function.__name__}")
        if status:
            raise Error(f"the GPU's driver failed: {function.__name__} gave {status.name}")
        return results[0] if results else None

    def _make(self, undo: Callable[..., Any], make: Callable[..., Any], *arguments: Any) -> Any:
        self._made.callback(undo, made := self._call(make, *arguments))
        return made

    def _attribute(self, name: str) -> int:
        which = getattr(self._cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._call(self._cuda.cuDeviceGetAttribute, which, self._device))

    def _require_capability(self, least: tuple[int, int], who_needs: str) -> None:
        own = tuple(self._attribute(f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
        if own < least:
            found, wanted = (".".join(map(str, each)) for each in (own, least))
            message = f"the {self.name} has compute capability {found}, and {who_needs} {wanted}"
            raise Error(message, hint=_FOR_THE_CPU)

    def enter(self) -> None:
        """Each thread must, before anything else."""
        if self._process != os.getpid():
            hint = "open the session in the new process, and start that with `spawn`"
            raise Error("a forked process cannot use its parent's GPU", hint=hint)
        self._call(self._cuda.cuCtxSetCurrent, self._context)

    def close(self) -> None:
        if self._process == os.getpid():
            with _NOT_RECORDING:
                self._cuda.cuCtxSetCurrent(self._context)
                self._made.close()

    # Memory

    def free_bytes(self) -> int:
        return int(self._call(self._cuda.cuMemGetInfo))

    def allocate(self, size: int) -> int:
        """The address of so many zeros."""
        address = int(self._make(self._cuda.cuMemFree, self._cuda.cuMemAlloc, max(size, 1)))
        self._call(self._cuda.cuMemsetD8Async, address, 0, size, self._queues[Queue.COMPUTE])
        self.finish()
        return address

    def pinned(self, size: int) -> Array:
        """Bytes of the host that copies can use while the host goes on. They last until `close`."""
        address = self._make(self._cuda.cuMemFreeHost, self._cuda.cuMemAllocHost, max(size, 1))
        return array_at(int(address), TensorType(DType.u8, (size,)))

    def reach(self, array: Array) -> int:
        """The address at which kernels find an array of the host's, which has its own pages."""
        cuda, address = self._cuda, address_of(array)
        self._call(cuda.cuMemHostRegister, address, array.nbytes, cuda.CU_MEMHOSTREGISTER_DEVICEMAP)
        self._made.callback(lambda: cuda.cuMemHostUnregister(address_of(array)))
        return int(self._call(cuda.cuMemHostGetDevicePointer, address, 0))

    def copy(self, target: int, source: int, size: int, queue: Queue = Queue.COMPUTE) -> None:
        """Between any two addresses, which must last until the queue has got that far."""
        if size:
            self._call(self._cuda.cuMemcpyAsync, target, source, size, self._queues[queue])

    # Work

    def load(self, ptx: bytes, launches: Sequence[Launch]) -> None:
        cuda = self._cuda
        module = self._make(cuda.cuModuleUnload, cuda.cuModuleLoadData, ptx + b"\0")
        limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        for launch in sorted(launches, key=lambda each: each.shared_bytes):
            function = self._call(cuda.cuModuleGetFunction, module, launch.function.encode())
            self._call(cuda.cuFuncSetAttribute, function, limit, launch.shared_bytes)
            self._functions[launch.function] = function

    def launch(self, launch: Launch, words: Sequence[int]) -> None:
        cuda, function, queue = self._cuda, self._functions[launch.function], self._queues[0]
        rest = 1, 1, launch.threads, 1, 1, launch.shared_bytes, queue
        arguments = tuple(words), (ctypes.c_void_p,) * len(words)
        if launch.is_cooperative:
            blocks = min(launch.blocks, self._processors)
            self._call(cuda.cuLaunchCooperativeKernel, function, blocks, *rest, arguments)
        else:
            self._call(cuda.cuLaunchKernel, function, launch.blocks, *rest, arguments, 0)

    def load_cublas(self, dtypes: Collection[str]) -> Callable[[Multiply, int, int, int], None]:
        """The result multiplies the operands at two addresses into the third."""
        if "bf16" in dtypes:
            self._require_capability(_OLDEST_FOR_BF16, "large products of `bf16` need")
        cublas = Cublas(int(self._queues[Queue.COMPUTE]), self.allocate(WORKSPACE_BYTES), INSTALL)
        self._made.callback(cublas.close)
        return cublas.multiply

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Make a CUDA graph of what `work` asks for. The result replays it."""
        cuda, queue = self._cuda, self._queues[Queue.COMPUTE]
        mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with _nothing_closing():
            try:
                self._call(cuda.cuStreamBeginCapture, queue, mode)
                work()
            except BaseException:
                cuda.cuStreamEndCapture(queue)
                raise
            graph = self._call(cuda.cuStreamEndCapture, queue)
        ready = self._make(cuda.cuGraphExecDestroy, cuda.cuGraphInstantiate, graph, 0)
        cuda.cuGraphDestroy(graph)
        return functools.partial(self._call, cuda.cuGraphLaunch, ready, queue)

    # Order

    def event(self) -> object:
        flags = self._cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING
        return self._make(self._cuda.cuEventDestroy, self._cuda.cuEventCreate, flags)

    def mark(self, event: object, queue: Queue) -> None:
        """The event comes when all that is in the queue now is done."""
        self._call(self._cuda.cuEventRecord, event, self._queues[queue])

    def hold(self, queue: Queue, event: object) -> None:
        """The queue's later work waits for the event."""
        self._call(self._cuda.cuStreamWaitEvent, self._queues[queue], event, 0)

    def has_come(self, event: object) -> bool:
        (status,) = self._cuda.cuEventQuery(event)
        if status and status != self._cuda.CUresult.CUDA_ERROR_NOT_READY:
            raise Error(f"a kernel has failed on the GPU, with {status.name}")
        return not status

    def finish(self, queue: Queue = Queue.COMPUTE) -> None:
        """Wait, deaf to signals, for work that is sure to end."""
        self._call(self._cuda.cuStreamSynchronize, self._queues[queue])


@contextlib.contextmanager
def _nothing_closing() -> Iterator[None]:
    """To close a session waits for the whole GPU, which would spoil another's recording."""
    with _NOT_RECORDING:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


def _driver() -> Any:
    needs = "this program is compiled for a GPU, and"
    try:
        from cuda.bindings import driver
    except ImportError:
        raise Error(f"{needs} NVIDIA's `cuda-bindings` is missing", hint=INSTALL) from None
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise Error(f"{needs} there is no NVIDIA driver: {error}", hint=_FOR_THE_CPU) from None
    if status:
        raise Error(f"{needs} NVIDIA's driver has none to give: {status.name}", hint=_FOR_THE_CPU)
    if (major := driver.cuDriverGetVersion()[1] // 1000) < _OLDEST_CUDA:
        message = f"{needs} NVIDIA's driver is for CUDA {major}, but ipuc needs {_OLDEST_CUDA}"
        raise Error(message, hint=f"update the driver, or {_FOR_THE_CPU}")
    return driver

"""Cuts a kernel into tasks for blocks of threads, and builds its function."""

from collections.abc import Mapping

from ipuc.ir.graph import Node, Value
from ipuc.loops.code import Code
from ipuc.loops.index import Index
from ipuc.loops.target import Target
from ipuc.ops.lowering import Procedure
from ipuc.schedule.buffers import Buffer
from ipuc.schedule.gpu import costs
from ipuc.schedule.gpu.contraction import emit_product_rows, emit_tiles
from ipuc.schedule.gpu.nests import emit_procedure, emit_rows, emit_scatter
from ipuc.schedule.gpu.threads import BlockFrame, Words
from ipuc.schedule.routines import Library, OnBuilt, Routine
from ipuc.schedule.steps import Kernel, Rows
from ipuc.schedule.tasks import window_slots

CUBLAS = Routine("cuBLAS", [], 0, True, None)


class BlockLibrary(Library):
    def __init__(
        self,
        target: Target,
        inlined: Mapping[Value, Node],
        buffers: Mapping[Value, Buffer],
        on_built: OnBuilt,
    ) -> None:
        super().__init__(target, inlined, buffers, on_built)
        assert target.gpu
        self._gpu = target.gpu
        self._made_in: dict[Buffer, Rows | None] = {}

    def add(self, kernel: Kernel) -> Routine:
        if kernel.nests[0].is_foreign:
            return CUBLAS
        rows = self._choose_rows(kernel) if kernel.takes_more else None
        self._made_in |= {self._buffers[value]: rows for value in kernel.kept}
        return self._once(kernel, rows, lambda: self._build(kernel, rows))

    def _choose_rows(self, kernel: Kernel) -> Rows | None:
        """None for tiles. A block that goes on with rows that it has made spares a barrier."""
        gpu, best = self._gpu, costs.best_rows(self._gpu, kernel)
        cycles: dict[Rows | None, float] = {best: costs.cycles_by_rows(gpu, kernel, best)}
        if kernel.is_tiled:
            cycles[None] = costs.cycles_in_tiles(gpu, kernel.nests[0]) + costs.LATENCY
        for read in kernel.inputs:
            rows = (
                self._made_in.get(self._buffers[read.value])
                if read.value in self._buffers
                else None
            )
            is_own = rows and rows.total in kernel.splits & read.splits
            if rows and is_own and costs.suits(kernel.products, rows):
                saving = costs.BARRIER / (2 if rows.tasks > 1 else 8)
                cycles[rows] = costs.cycles_by_rows(gpu, kernel, rows) - saving
        return min(cycles, key=cycles.__getitem__)

    def _build(self, kernel: Kernel, rows: Rows | None) -> Routine:
        code, nest = Code(self._target), kernel.nests[0]
        words = Words(*(code.parameter() for _ in Words._fields))
        frame = BlockFrame(words, kernel, self._inlined, self._buffers)
        if rows:
            tasks = emit_task(frame, kernel, rows)
        elif kernel.products:
            tasks = emit_tiles(frame, nest)
        else:
            tasks = (emit_procedure if isinstance(nest.root, Procedure) else emit_scatter)(
                frame, nest
            )
        routine = self._finish(frame, tasks, tasks > 1, rows)
        return routine._replace(shared_bytes=frame.shared_bytes)


def emit_task(frame: BlockFrame, kernel: Kernel, rows: Rows) -> int:
    first, slots = Index.below(rows.tasks, frame.task) * rows.each, window_slots(kernel)
    addresses = {
        slot: frame.room_for_window(slot.type.dtype, slot.type.size // rows.total * rows.each)
        for slot in dict.fromkeys(slots.values())
    }
    for value, slot in slots.items():
        frame.open_window(value, addresses[slot], first * (value.type.size // rows.total))
    for number, nest in enumerate(kernel.nests):
        if number:
            frame.sync()
        emit = emit_product_rows if nest in kernel.products else emit_rows
        emit(frame, nest, rows.total, first, rows.each)
    return rows.tasks

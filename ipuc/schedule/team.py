"""The functions that workers meet through. Every program has them.

All waiting is for a counter to reach a number. A worker spins for a moment, since the wait is
usually a fraction of a microsecond; then it yields, and then it sleeps.
"""

from ipuc.bundle import abi
from ipuc.loops.code import WORD, Code
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr, Function, Operand
from ipuc.loops.memory import Memory
from ipuc.loops.target import Target

BARRIER = "barrier"
"""`(control, arrivals, stop, worker, rank, size)`, for a crew.

This and the next four return 1 if the work is to stop.
"""
POLL = "poll"
"""`(control, worker, runs done)`, for a worker that may meet the first at no barrier"""
VISIT = "visit"
"""`(control, worker, runs done, request)`"""
REFILL = "visit_to_refill"
"""`(control, worker, runs done, stream, whether other workers run the entry)`"""
HALT = "halt"
"""`(control, stop)`: set that signal, to stop a crew or every worker."""

_AWAIT, _WAKE = "await", "wake"
_SPINS, _ROUNDS = 256, 64
_QUORUM = 1 << 16
"""What the arrivals at a barrier add up to, whatever the size of the crew."""


class Control:
    """The control block, as a function's first parameter."""

    def __init__(self, target: Target) -> None:
        self.code = Code(target)
        self.address = self.code.parameter()

    def _word(self, position: Operand) -> tuple[Expr, Expr]:
        return self.code.pure("pointer", (self.address,), WORD, 1), self.code.word(position)

    def __getitem__(self, position: Operand) -> Expr:
        return self.code.effect("atomic_load", *self._word(position))

    def __setitem__(self, position: Operand, value: Operand) -> None:
        self.code.effect("atomic_store", *self._word(position), self.code.word(value))

    def add(self, position: Operand, amount: Operand) -> Expr:
        """Add to a word, and return what it held."""
        return self.code.effect("atomic_add", *self._word(position), self.code.word(amount))

    def scratch_of(self, worker: Expr) -> Expr:
        """The address of a worker's scratch memory."""
        return self[abi.SCRATCH] + self[abi.SCRATCH_STRIDE] * worker

    def call(self, function: str | Expr, *arguments: Operand) -> Expr:
        return self.code.call(function, self.address, *arguments)

    def call_or_stop(self, function: str, *arguments: Operand) -> None:
        with self.code.when(self.call(function, *arguments).ne(0)):
            self.code.return_(1)

    def pthread(self, function: str, *positions: int | None) -> None:
        addresses = (0 if each is None else self.address + 8 * each for each in positions)
        self.code.call(f"pthread_{function}", *addresses)


def team_functions(target: Target) -> list[Function]:
    private = {
        _AWAIT: _await,
        _WAKE: _wake,
        BARRIER: _barrier,
        HALT: _halt,
        VISIT: _request,
        POLL: _poll,
        REFILL: _refill,
    }
    exported = {abi.PREPARE: _prepare, abi.SERVE: _serve, abi.LEAD: _lead}
    functions = []
    for name, build in (private | exported).items():
        control = Control(target)
        build(control)
        functions.append(control.code.finish(name, exported=name in exported))
    return functions


def _prepare(control: Control) -> None:
    control.pthread("mutex_init", abi.MUTEX, None)
    control.pthread("cond_init", abi.CONDITION, None)


def _await(control: Control) -> None:
    """`(counter, goal, stop, alarm)`: returns 1 if either signal ended the wait short of it."""
    code = control.code
    counter, goal, stop, alarm = (code.parameter() for _ in range(4))

    def is_over() -> Expr:
        return (control[counter] >= goal) | (control[stop] | control[alarm]).ne(0)

    def leave() -> None:
        code.return_((control[counter] < goal).to(WORD))

    for _ in code.loop(0, _ROUNDS):
        for _ in code.loop(0, _SPINS):
            with code.when(is_over()):
                leave()
            code.effect("pause")
        code.call("sched_yield")
    control.pthread("mutex_lock", abi.MUTEX)
    control.add(abi.SLEEPERS, 1)
    with code.forever():
        code.leave_if(is_over())
        control.pthread("cond_wait", abi.CONDITION, abi.MUTEX)
    control.add(abi.SLEEPERS, -1)
    control.pthread("mutex_unlock", abi.MUTEX)
    leave()


def _wake(control: Control) -> None:
    with control.code.when(control[abi.SLEEPERS].ne(0)):
        control.pthread("mutex_lock", abi.MUTEX)
        control.pthread("cond_broadcast", abi.CONDITION)
        control.pthread("mutex_unlock", abi.MUTEX)


def _barrier(control: Control) -> None:
    """A worker that stops never arrives, so the others all stop at the next barrier.

    They do pass one that all have reached, even if a quicker worker has stopped since. Each then
    does its share of the failing check, and the fault that is reported doesn't depend on timing.
    """
    code = control.code
    arrivals, stop, worker, rank, size = (code.parameter() for _ in range(5))
    with code.when(size > 1):
        weight = rank.eq(0).select(_QUORUM + 1 - size, 1)
        before = control.add(arrivals, weight)
        goal = (before | (_QUORUM - 1)) + 1
        with code.when((before + weight).eq(goal)):
            code.return_(control.call(_WAKE))
        alarm = worker.eq(0).select(code.word(abi.POKE), abi.NEVER)
        with code.forever():
            code.leave_if(control.call(_AWAIT, arrivals, goal, stop, alarm).eq(0))
            with code.when(control[stop].ne(0)):
                code.return_((control[arrivals] < goal).to(WORD))
            control[abi.POKE] = 0
            # The others may have started the next run by the time that the host answers.
            run = Memory(control[abi.SCRATCH], WORD)[Index(abi.RUN)] + 1
            _visit(control, worker, run, abi.POLL)


def _poll(control: Control) -> None:
    code = control.code
    worker, runs_done = code.parameter(), code.parameter()
    _visit(control, worker, runs_done, abi.POLL)
    with code.when(worker.ne(0)):
        control[abi.POKE] = 1
        control.call(_WAKE)
    code.return_(control[abi.STOP])


def _halt(control: Control) -> None:
    control[control.code.parameter()] = 1
    control.call(_WAKE)
    control.code.return_(1)


def _visit(control: Control, worker: Expr, runs_done: Expr, request: Operand) -> None:
    with control.code.when(worker.eq(0)):
        control[abi.RUNS_DONE], control[abi.REQUEST] = runs_done, request
        with control.code.when(control.code.call(control[abi.HOST]).ne(0)):
            control.code.return_(control.call(HALT, abi.STOP))


def _request(control: Control) -> None:
    code = control.code
    _visit(control, code.parameter(), code.parameter(), code.parameter())


def _refill(control: Control) -> None:
    code = control.code
    worker, runs_done, stream, is_shared = (code.parameter() for _ in range(4))

    def meet() -> None:
        with code.when(is_shared.ne(0)):
            everyone = worker, worker, control[abi.WORKERS]
            control.call_or_stop(BARRIER, abi.ARRIVALS, abi.STOP, *everyone)

    meet()  # No worker still uses the old window.
    _visit(control, worker, runs_done, stream)
    meet()


def _serve(control: Control) -> None:
    code = control.code
    worker, jobs = code.parameter(), code.cell(0)
    with code.forever():
        jobs.value += 1
        control.call(_AWAIT, abi.JOBS, jobs.value, abi.NEVER, abi.NEVER)
        entry = control[abi.ENTRY]
        with code.when(entry.ne(0)):
            control.call(entry, worker)
        control.add(abi.FINISHES, 1)
        control.call(_WAKE)
        code.leave_if(entry.eq(0))


def _lead(control: Control) -> None:
    code, entry = control.code, control[abi.ENTRY]
    jobs = control.add(abi.JOBS, 1) + 1
    control.call(_WAKE)
    with code.when(entry.ne(0)):
        control.call(entry, 0)
    control.call(_AWAIT, abi.FINISHES, jobs * (control[abi.WORKERS] - 1), abi.NEVER, abi.NEVER)
    code.return_(control[abi.STOP])

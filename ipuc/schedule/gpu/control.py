"""How blocks wait for each other, stop, and log their times. `bundle/commands.py` has the words."""

from ipuc.bundle import abi, commands
from ipuc.dtypes import DType
from ipuc.loops.code import WORD
from ipuc.loops.halves import to_bits
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr, Opcode
from ipuc.loops.memory import Memory
from ipuc.schedule.logs import add_event

_SPINS_BETWEEN_LOOKS = 256


def _atomic(op: Opcode, control: Expr, word: int, *operands: Expr) -> Expr:
    code = control.code
    return code.effect(op, code.pure("pointer", (control,), WORD, 1), code.word(word), *operands)


def report_failure(
    control: Expr, epoch: Expr, check: Expr, position: Expr, value: Expr, dtype: DType
) -> None:
    """Of all that fail in one epoch, the first check's first position wins, and needs no lock."""
    last = (1 << commands.POSITION_BITS) - 1
    rank = commands.MOST_RANK - (check << commands.POSITION_BITS | position.at_most(last))
    bits = value if dtype is DType.bool else to_bits(value, dtype).bitcast(dtype.unsigned)
    for byte in range(dtype.itemsize):
        word = rank << 8 | bits.to(WORD) >> 8 * byte & 0xFF
        _atomic("atomic_max", control, commands.FAULT + byte, word)
    _atomic("atomic_max", control, commands.STOPPED, epoch)  # Unsigned, so the host's -1 stays.


def return_if_stopped(control: Expr, epoch: Expr) -> None:
    """A failure in this very epoch stops nobody, or it might hide one at an earlier position."""
    stopped = Memory(control, WORD)[Index(commands.STOPPED)]
    _return_if_any(stopped.ne(0) & stopped.ne(epoch))


def return_if_interrupted(control: Expr) -> None:
    _return_if_any(_atomic("atomic_load", control, commands.STOPPED) < 0)


def _return_if_any(condition: Expr) -> None:
    code = condition.code
    with code.when(code.effect("sync", condition, dtype=DType.bool)):
        code.return_(0)


def meet(control: Expr) -> None:
    """A barrier for all blocks. Their arrivals add up to 2**32, so the count is never reset."""
    code = control.code
    is_interrupted = code.cell(code.constant(False, DType.bool))
    code.effect("sync")
    with code.when(code.effect("thread").eq(0)):
        share = code.effect("block").eq(0).select((1 << 32) + 1 - code.effect("blocks"), 1)
        code.effect("fence")
        before, spins = _atomic("atomic_add", control, commands.ARRIVALS, share), code.cell(0)
        with code.forever():
            code.leave_if(
                ((_atomic("atomic_load", control, commands.ARRIVALS) ^ before) >> 32).ne(0)
            )
            code.effect("pause")
            spins.value += 1
            with code.when((spins.value & (_SPINS_BETWEEN_LOOKS - 1)).eq(0)):
                is_interrupted.value = _atomic("atomic_load", control, commands.STOPPED) < 0
                code.leave_if(is_interrupted.value)
    _return_if_any(is_interrupted.value)


def mark_time(control: Expr, site: int | None) -> None:
    """One thread logs the site that has just ended, if there was one, and starts another."""
    code = control.code
    log = Memory(control + 8 * commands.LOG, WORD)
    is_last = (code.effect("block") + 1).eq(code.effect("blocks"))
    with code.when(is_last & code.effect("thread").eq(0)):
        start, earlier = log[Index(abi.CLOCK)], log[Index(abi.CLOCK + 1)]
        now = code.effect("clock")
        with code.when(earlier > 0):
            add_event(log, earlier - 1, start, now)
        log[Index(abi.CLOCK)] = now
        log[Index(abi.CLOCK + 1)] = code.word(0 if site is None else site + 1)

"""Builds a GPU's loop IR for this CPU, where each thread is a fibre that runs until it must wait.

So one thread, and one block, gets as far ahead of the others as the barriers let it, and a barrier
that is missing gives a wrong result. A vector that is not aligned as it claims is fatal, as there.
"""

import ctypes
import functools

import numpy as np

from ipuc.codegen.objects import object_files
from ipuc.codegen.targets import find_target
from ipuc.dtypes import DType
from ipuc.loops.code import WORD, Code
from ipuc.loops.index import Index
from ipuc.loops.instructions import Expr
from ipuc.loops.memory import Memory
from ipuc.runtime.library import Library

MOST_BLOCKS = 3
"""That run at once."""
_THREADS, _STACK, _CONTEXT, _SHARED = 256, 64 << 10, 8 << 10, 64 << 10
_FIBRES = MOST_BLOCKS * _THREADS
_HOST = find_target()
_Pair = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)

# The words of the state, and then two for each fibre.
_FUNCTION, _ARGUMENTS, _FIRST, _BLOCKS, _SIZE, _CURRENT, _HAS_STRAYED, _VOTE = range(8)
_STATUS, _GIVEN = 8, 8 + _FIBRES
_READY, _WAITING, _DONE = range(3)

_state = np.zeros(_GIVEN + _FIBRES, np.int64)
_stacks = np.zeros((_FIBRES, _STACK), np.uint8)
_shared = np.zeros((MOST_BLOCKS, _SHARED), np.uint8)
_contexts = np.zeros((_FIBRES + 1, _CONTEXT // 8), np.int64)
_SCHEDULER = _contexts[-1].ctypes.data


class _Builder(Code):
    def __init__(self):
        super().__init__(_HOST)
        self._words = Memory(self.word(_state.ctypes.data), WORD)

    def __getitem__(self, word):
        return self._words[Index.below(len(_state), self.word(word))]

    def __setitem__(self, word, value):
        self._words[Index.below(len(_state), self.word(word))] = self.word(value)

    def context(self, fibre):
        return fibre * _CONTEXT + _contexts.ctypes.data

    def give_way(self, status):
        self[self[_CURRENT] + _STATUS] = status
        self.call("switch", self.context(self[_CURRENT]), _SCHEDULER)


def _switch(code, jump="_longjmp"):
    """`(own context, another)`. `swapcontext` would do, but for a system call each time."""
    own, other = code.parameter(), code.parameter()
    with code.when((code.call("_setjmp", own) & 1).eq(0)):
        code.call(jump, other, 1)


def _sync(code):
    code[code[_CURRENT] + _GIVEN] = code.parameter()
    code.give_way(_WAITING)
    return code[_VOTE]


def _swap(code):
    code[code[_CURRENT] + _GIVEN] = code.parameter()
    code.give_way(_WAITING)
    other = code[(code[_CURRENT] ^ code.parameter()) + _GIVEN]
    code.give_way(_WAITING)
    return other


def _start(code):
    with code.forever():
        code.give_way(_DONE)
        code.call(code[_FUNCTION], code[_ARGUMENTS])


def _run(code):
    """`(blocks at once, whether to go backward)`"""
    blocks, is_backward = code.parameter(), code.parameter().ne(0)
    size = code[_SIZE]
    for fibre in code.loop(0, blocks * size):
        code[fibre + _STATUS] = _READY
    with code.forever():
        live = code.cell(0)
        for block in code.loop(0, blocks):
            live.value += _advance(code, block * size, size, is_backward)
        code.leave_if(live.value.eq(0))


def _advance(code, first, size, is_backward):
    """Run a block until it ends, or spins. Returns 1 if it has not ended."""
    counts = [code.cell(0) for _ in (_READY, _WAITING, _DONE)]
    with code.forever():
        vote = code.cell(0)
        for cell in counts:
            cell.value = 0
        for turn in code.loop(0, size):
            fibre = first + is_backward.select(size - 1 - turn, turn)
            with code.when(code[fibre + _STATUS].eq(_READY)):
                code[_CURRENT] = fibre
                code.call("switch", _SCHEDULER, code.context(fibre))
            vote.value |= code[fibre + _GIVEN]
            for status, cell in enumerate(counts):
                cell.value += code[fibre + _STATUS].eq(status).to(WORD)
        code.leave_if(counts[_READY].value.ne(0) | counts[_WAITING].value.eq(0))
        code[_HAS_STRAYED] |= counts[_DONE].value
        code[_VOTE] = vote.value
        for fibre in code.loop(first, first + size):
            with code.when(code[fibre + _STATUS].eq(_WAITING)):
                code[fibre + _STATUS] = _READY
    return (counts[_DONE].value < size).to(WORD)


_HELPERS = {
    "thread": lambda code: code[_CURRENT] % code[_SIZE],
    "block": lambda code: code[_CURRENT] / code[_SIZE] + code[_FIRST],
    "blocks": lambda code: code[_BLOCKS],
    "shared_memory": lambda code: code[_CURRENT] / code[_SIZE] * _SHARED + _shared.ctypes.data,
    "sync": _sync,
    "swap": _swap,
    "pause": lambda code: code.give_way(_READY),
    "fence": lambda code: None,
    "clock": lambda code: code.call("clock") * 1000,
}
_OWN = {
    "start": _start,
    "run": _run,
    "switch": _switch,
    "enter": lambda code: _switch(code, "setcontext"),
}


@functools.cache
def _scheduler():
    """Its code, once each fibre is waiting in it for work."""
    functions = []
    for name, build in (_HELPERS | _OWN).items():
        if (result := build(code := _Builder())) is not None:
            code.return_(result)
        functions.append(code.finish(_symbol(name), exported=True))
    library = Library(object_files(functions, _HOST), [each.name for each in functions])
    libc, context = ctypes.CDLL(None), np.zeros(_CONTEXT // 8, np.int64)
    for fibre, stack in enumerate(_stacks):
        libc.getcontext(address := ctypes.c_void_p(context.ctypes.data))
        context[[2, 4]], _state[_CURRENT] = (stack.ctypes.data, _STACK), fibre  # As in glibc.
        libc.makecontext(address, ctypes.c_void_p(library["start"]), 0)
        _Pair(library["enter"])(_SCHEDULER, context.ctypes.data)
    return library


def _symbol(name):
    return f"simulated_{name}" if name in _HELPERS else name


def _with_calls(block):
    """Put a call of its helper in the place of each instruction that only a GPU has."""
    for each in list(block.instructions):
        for inner in each.blocks:
            _with_calls(inner)
        if each.op in _HELPERS:
            words = [Expr(each.code, "convert", (x,), WORD, 1, None, block) for x in each.operands]
            extra = [each.code.word(each.detail or 0)] * (each.op == "swap" or not words)
            arguments = (*words, *extra) if each.op in ("sync", "swap") else ()
            helper = each.code.word(_scheduler()[_symbol(each.op)])
            call = Expr(each.code, "call", (helper, *arguments), WORD, 1, None, block)
            at = block.instructions.index(each)
            block.instructions[at:at] = [*words, call]
            each.op, each.operands, each.detail = "convert", (call,), None
            if each.dtype is DType.bool:
                each.op, each.operands = "ne", (call, each.code.word(0))


def host_code(functions):
    """It changes the functions. Each launch gets a twin, `NAME_from(address of its arguments)`."""
    twins = []
    for function in functions:
        _with_calls(function.body)
        if function.exported:
            code = Code(_HOST)
            words = Memory(code.parameter(), WORD)
            code.call(function.name, *(words[Index(n)] for n in range(len(function.parameters))))
            twins.append(code.finish(f"{function.name}_from", exported=True))
    return object_files([*functions, *twins], _HOST)


def run(library, launch, words, is_backward):
    blocks = min(launch.blocks, MOST_BLOCKS) if launch.is_cooperative else launch.blocks
    at_once, arguments = blocks if launch.is_cooperative else 1, np.array(words, np.int64)
    function = library[f"{launch.function}_from"]
    go = _Pair(_scheduler()["run"])
    for first in range(0, blocks, at_once)[:: -1 if is_backward else 1]:
        _state[:_STATUS] = function, arguments.ctypes.data, first, blocks, launch.threads, 0, 0, 0
        _shared[:at_once] = 0xFF
        go(at_once, is_backward)
        assert not _state[_HAS_STRAYED], "some threads have left while others wait for them"
        assert (_shared[:at_once, launch.shared_bytes :] == 0xFF).all(), "shared memory overflows"

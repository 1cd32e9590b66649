"""The contract between generated code and the runtime.

They share one *control block* of 64-bit words, and the numbers here are positions in it. A word
that changes while workers run has a cache line to itself.
"""

from collections.abc import Iterable

VERSION = 7
"""Code built to another version is rebuilt from the bundle's IR."""

ALIGNMENT = 64
PAGE = 4096
"""The arena, and each tensor that is laid out in blocks, start at a multiple of this."""

MOST_RUNS = 2**63 - 1

REPLICA_INDEX = "replica/index"
"""The hidden variable that the runtime sets to each replica's number."""

# Set by the runtime.
WORKERS = 0
ENTRY = 1
"""The address of the entry that the team is to run, or 0 to dismiss it."""
RUNS = 2
"""The host may lower this during a visit, to end the work after the run that is under way."""
HOST = 3
"""The address of the function that worker 0 calls to *visit* the host."""
ARENA = 4
SCRATCH = 5
SCRATCH_STRIDE = 6
TENSORS = 7
"""The address of a word for each replica: where the addresses of its tensors are."""

STOP = 8
"""Set by a fault or by the host. Each worker returns at its next barrier or visit."""
POKE = 9
"""Set by a worker in a long loop of its own, so that worker 0 visits the host while it waits."""
NEVER = 10
"""Always 0."""
LOGS = 11
"""For code that is profiled, the address of a word for each worker: where its log is."""
CREWS = 12
"""The position of `CREW_WORDS` for each worker, which start as zeros."""
CREW_WORDS = 16
FIRST_REPLICA = 13
REPLICAS = 14
"""How many this process runs."""
REPLICA_STRIDE = 15
"""The bytes from one replica's arenas to the next one's."""

# Set by worker 0 before a visit.
REQUEST = 16
"""The number of the stream that needs a new window, one of these, or a `call_request`."""
POLL = -1
POST = -2
"""Start an exchange with other processes. Its operands follow its number and a replica's."""
COLLECT = -3
"""Wait for the exchange whose number is the first operand."""
RUNS_DONE = 17
OPERANDS = 18
"""For a call, the address of a word for each input and then each output: where it lies."""

# The team's own.
JOBS = 24
ARRIVALS = 32
FINISHES = 40
SLEEPERS = 48
MUTEX = 56
CONDITION = 72

WINDOWS = 88
"""Two words for each of the entry's streams, inputs first: an address, and how many transfers fit
there. When the entry returns, they describe what is left of each window."""

# The start of each worker's scratch memory.
FAULT = 0
"""0, or the position from 1 of a fault in the bundle's list."""
FAULT_VALUE = 1
RUN = 2
"""How many runs the worker has finished."""
BALANCE = 3
"""Four words that start as zeros, and say how large a share of the work it takes."""

# A worker's log. Times are in nanoseconds.
LOGGED = 0
"""How many events there have been."""
CLOCK = 1
EVENTS = 3
"""Three words for each of the first events: its site, its start and its end."""
MOST_EVENTS = 1 << 15
TOTALS = EVENTS + 3 * MOST_EVENTS
"""Two words for each site: the number of its events, and their time."""

# The table of `CONNECT`. An object is given by its address.
HEADER = 0
"""The bytes of a Python object before its own fields. The last word of them is its type."""
ARRAY_TYPE = 1
NONE = 2
INPUTS = 3
OUTPUTS = 4
"""How many there are."""
PORTS = 5
"""`PORT_WORDS` for each stream, inputs first."""
PORT_WORDS = 5
NAME, TRANSFERS = 0, 1
DTYPE, RANK, EXTENTS = 2, 3, 4
"""Of an input. The last is the address of a word for each axis."""
MAKER, ARGUMENTS = 2, 3
"""Of an output: the Python function that allocates it, and a tuple to call that with."""

# The *doors*: built-in functions of Python's, which all object code exports. The `self` of each is
# a tuple that starts with the address of a table of words.
ENTER = "enter"
"""`()`: calls the table's first word with its next two, while other Python threads run."""
CONNECT = "connect_arrays"
"""`(inputs, control)`: makes each stream's window one whole array.

It returns the new ones of the outputs by name, or None if the dictionary of inputs is not just as
the code reads it.
"""

# The other functions that all object code exports, beside its entries.
PREPARE = "prepare"
"""`(control)`: call it once, first."""
SERVE = "serve"
"""`(control, worker)`: the life of each worker but the first."""
LEAD = "lead"
"""`(control)`: runs `ENTRY` on the whole team, as worker 0."""


def entry_symbol(number: int) -> str:
    """`(control, worker)`: the entry at this position, which returns 1 if it stopped early."""
    return f"entry_{number}"


def call_request(number: int) -> int:
    """The request for the host call at this position in the bundle's list, and the reverse."""
    return COLLECT - 1 - number


def log_words(sites: int) -> int:
    return TOTALS + 2 * sites


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def arenas_span(sizes: Iterable[int]) -> int:
    """The bytes of some arenas that lie one after the other."""
    return sum(aligned(size, PAGE) for size in sizes)

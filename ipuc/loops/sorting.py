"""A stable sort, and the selection of the first few, as a merge sort on whole vectors.

Each element becomes an item that holds its key and its place. No two items are equal, so the
sorting networks cannot disturb the order of ties. A long row's items go to a radix sort.
"""

from collections.abc import Callable

from ipuc.dtypes import DType
from ipuc.loops.code import WORD, Code
from ipuc.loops.index import Index, chunks, count
from ipuc.loops.instructions import Expr, Operand
from ipuc.loops.maths.floats import FORMATS
from ipuc.loops.memory import Memory
from ipuc.loops.networks import Items, merged_vectors, precedes, sorted_vectors
from ipuc.loops.radix import BUCKETS, radix_sort

Scratch = Callable[[DType, int], Memory]
_LAST = WORD.limits[1]
"""Each word of an item that comes after all the real ones."""
_LONG = {1: 128, 2: 1024}
"""By the words of an item: from so many times the square of the lanes, a radix sort is faster."""


def key_type(dtype: DType) -> DType:
    return WORD if dtype.itemsize == 8 else DType.i32


def sort_key(x: Expr) -> Expr:
    """An `i32` or `i64` that orders as `x` does, with NaN last and the two zeros equal."""
    signed = key_type(x.dtype)
    least, most = signed.limits
    if x.dtype.is_float:
        bits = (x + 0.0).bitcast(FORMATS[x.dtype].bits)
        return x.ne(x).select(most, (bits < 0).select(bits ^ most, bits))
    return x.to(signed) ^ least if x.dtype in (DType.u32, DType.u64) else x.to(signed)


class Sorter:
    """Finds the places of the `wanted` least among `total` keys of elements of a type."""

    def __init__(self, code: Code, scratch: Scratch, dtype: DType, total: int, wanted: int) -> None:
        self._code, self._total, self._wanted = code, total, wanted
        # A network sorts a block of up to four vectors, and merging goes by half blocks.
        self._block = min(4 * code.target.lanes(WORD), 1 << max(total - 1, 1).bit_length())
        self._step = self._block // 2
        self._lanes = min(code.target.lanes(WORD), self._step)
        room = 2 * wanted + self._block
        self._selects = 2 * room <= total
        self._size = -(-(room if self._selects else total) // self._block) * self._block
        # Merging goes back and forth between two halves, and looks one item past the end.
        words = 2 if dtype.itemsize == 8 else 1
        self._words = [scratch(WORD, 2 * self._size + 1) for _ in range(words)]
        self._passes = (self._size // self._block - 1).bit_length()
        self._start = self._size * (self._passes % 2)
        """Where items must start out, for the last pass to leave them at 0."""
        self._key_bytes, self._sorted = 4 * words, Index()
        self._counts = None
        is_long = total >= _LONG[words] * self._lanes**2
        if is_long and not self._selects and not code.target.gpu:
            self._counts, self._start = scratch(WORD, self._key_bytes * BUCKETS), 0

    def run(self, key_at: Callable[[Index], Expr]) -> None:
        """`key_at` gives a `sort_key` for each lane of an index."""
        if self._selects:
            self._select(key_at)
            return
        for first, lanes in chunks(self._code, self._total, self._step):
            at = first + Index.lanes(lanes)
            self._put(at + self._start, self._item(key_at(at), at))
        if self._counts:
            self._sorted = radix_sort(
                self._code, self._words, self._total, self._key_bytes, self._counts
            )
            return
        for first, lanes in chunks(self._code, self._size - self._total, self._step):
            self._put(first + Index.lanes(lanes) + self._start + self._total, self._last())
        self._sort()

    def __getitem__(self, rank: Index) -> Expr:
        """After `run`, the `i32` place of the key with this rank."""
        return self._words[-1][self._sorted + rank].to(DType.i32)

    def _select(self, key_at: Callable[[Index], Expr]) -> None:
        """Collect what beats the last of the best so far. When room runs out, sort and go on."""
        code, step = self._code, self._step
        whole, rest = divmod(self._total, step)
        if rest:
            at = Index.lanes(rest) + whole * step
            self._put(Index.lanes(rest) + self._start, self._item(key_at(at), at))
        chunk, held = code.cell(0), code.cell(rest)
        bar = [code.cell(word) for word in self._last()]
        with code.forever():
            worst = tuple(cell.value for cell in bar)
            with code.forever():
                code.leave_if(chunk.value.eq(whole) | (held.value > self._size - step))
                at = Index.below(whole, chunk.value) * step + Index.lanes(step)
                chunk.value += 1
                keys = key_at(at).spread(step)
                with code.when((keys <= self._key(worst)).any()):
                    held.value = self._append(self._item(keys, at), worst, held.value)
            for place in code.loop(held.value, self._size, surely_runs=False):
                self._put(self._at(place) + self._start, self._last())
            self._sort()
            code.leave_if(chunk.value.eq(whole))
            for cell, word in zip(bar, self._get(Index(self._wanted - 1)), strict=True):
                cell.value = word
            held.value = self._wanted
            for first, lanes in chunks(code, self._wanted if self._start else 0, step):
                at = first + Index.lanes(lanes)
                self._put(at + self._start, self._get(at))

    def _append(self, items: Items, bar: Items, held: Expr) -> Expr:
        """Keep the lanes that precede the bar, without a branch. Gives the new number held."""
        for lane in range(self._step):
            item = tuple(word.shuffle((lane,)) for word in items)
            self._put(self._at(held) + self._start, item)
            held += precedes(item, bar).to(WORD)
        return held

    def _sort(self) -> None:
        code, size = self._code, self._size
        for number in count(code, size // self._block):
            first = number * self._block + self._start
            self._put_run(first, sorted_vectors(self._get_run(first, self._block)))
        for level in count(code, self._passes):
            length = code.constant(self._block) << level.value(code)
            source = ((level + self._passes).value(code) & 1) * size
            end, begin = source + size, code.cell(source)
            with code.forever():
                start = begin.value
                begin.value = stop = (start + 2 * length).at_most(end)
                self._merge(start, (start + length).at_most(end), stop, size - 2 * source)
                code.leave_if(stop.eq(end))

    def _merge(self, start: Expr, middle: Expr, stop: Expr, shift: Expr) -> None:
        """Merge two neighbouring runs, of which the second may be empty, to `shift` further on."""
        code, step = self._code, self._step
        left, right = code.cell(start + step), code.cell(middle)
        held = [[*map(code.cell, each)] for each in self._get_run(self._at(start), step)]

        def held_now() -> list[Items]:
            return [tuple(cell.value for cell in cells) for cells in held]

        for out in code.loop(start + shift, stop + shift - step, step):
            a, b = left.value, right.value
            is_ahead = precedes(self._get(self._at(a)), self._get(self._at(b)))
            # Arithmetic, since LLVM would turn a `select` into a branch that is a coin toss.
            from_left = -(b.eq(stop) | (a < middle) & is_ahead).to(WORD)
            left.value, right.value = a + (from_left & step), b + (~from_left & step)
            fresh = self._get_run(self._at(b + (a - b & from_left)), step)
            merged = merged_vectors(held_now() + fresh)
            self._put_run(self._at(out), merged[: len(held)])
            for cells, items in zip(held, merged[len(held) :], strict=True):
                for cell, word in zip(cells, items, strict=True):
                    cell.value = word
        self._put_run(self._at(stop + shift - step), held_now())

    def _item(self, key: Expr, at: Index) -> Items:
        place = at.value(self._code)
        if len(self._words) == 2:
            return key.spread(at.width), place
        return (key.to(WORD) << 32 | place,)

    def _key(self, item: Items) -> Expr:
        return item[0] if len(item) == 2 else (item[0] >> 32).to(DType.i32)

    def _last(self) -> Items:
        return (self._code.constant(_LAST),) * len(self._words)

    def _at(self, offset: Operand) -> Index:
        return Index.below(2 * self._size + 1, self._code.word(offset))

    def _get(self, at: Index) -> Items:
        return tuple(memory[at] for memory in self._words)

    def _put(self, at: Index, items: Items) -> None:
        for memory, word in zip(self._words, items, strict=True):
            memory[at] = word

    def _get_run(self, first: Index, length: int) -> list[Items]:
        at = first + Index.lanes(self._lanes)
        return [self._get(at + offset) for offset in range(0, length, self._lanes)]

    def _put_run(self, first: Index, vectors: list[Items]) -> None:
        for number, items in enumerate(vectors):
            self._put(first + number * self._lanes + Index.lanes(self._lanes), items)

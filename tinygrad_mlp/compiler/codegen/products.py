"""The loop nest of a matrix product, with the kernel's elementwise nodes run on each strip.

for each block of columns:        pack that block of the right operand, once
    for each strip of rows:
        for each tile:            accumulate in registers, then put in the strip
        run the elementwise nodes on the strip, while it is in the first-level cache
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tinygrad_mlp.autograd.op import Shape
from tinygrad_mlp.compiler.codegen.emitter import Cursor, Index, Vec
from tinygrad_mlp.compiler.codegen.loops import Cursors, Loops, moved
from tinygrad_mlp.compiler.ir import INDEX
from tinygrad_mlp.compiler.scheduling.memory import ALIGNMENT
from tinygrad_mlp.compiler.scheduling.splitting import tiling_for
from tinygrad_mlp.compiler.scheduling.tiling import Runs, even_runs, full_runs, round_up

M, N, K = -3, -2, -1
_PACKED_TERMS = 16  # at a time, so that packing reads and writes whole cache lines
_TERMS_PER_PREFETCH = 16
_CACHED_BYTES = 64 * 1024  # a larger result has probably left the core since the last step
_GROUP_BYTES = 16  # shuffles are cheapest within groups of this size, on every vector unit


def _stretches(terms: int) -> Runs:
    """To pack in. A short operand's lines all stay in the cache, so it needs just one."""
    return full_runs(terms, _PACKED_TERMS if terms > 8 * _PACKED_TERMS else terms)


class Product:
    def __init__(self, loops: Loops, space: Shape, scratch: str) -> None:
        anchor = loops.kernel.anchor
        assert anchor is not None
        self.loops, self.function, self.anchor = loops, loops.function, anchor
        self.left, self.right = loops.kernel.operands(anchor)
        self.batch, (self.m, self.n, self.k) = space[:-3], space[-3:]
        self.tiling = tiling = tiling_for(loops.kernel, space, loops.target)
        self.lanes = loops.target.lanes(anchor.dtype)
        self.group = _GROUP_BYTES // anchor.dtype.itemsize
        self.strips = even_runs(self.m, tiling.rows)
        self.in_one_pass = tiling.depth >= self.k
        # The results whose memory is likely to be in another core's cache, or in none.
        far = space != loops.kernel.space or self.m * self.n * anchor.dtype.itemsize > _CACHED_BYTES
        self.distant = [ref for ref in loops.kernel.writes() if far and ref.strides[N] == 1]
        self.scratch = Cursor(self.function, scratch, (), anchor.dtype)
        self.scratch_entries = 0
        width = round_up(tiling.block, self.lanes)
        self.sums = self._reserve(
            (tiling.rows if self.in_one_pass else self.m) * width, (width, 1, 0)
        )
        self.panels = self._reserve(tiling.packs_right * tiling.block * tiling.depth, ())
        self.packed_left = self._reserve(tiling.packs_left * self.m * self.k, ())

    @property
    def scratch_bytes(self) -> int:
        return self.scratch_entries * self.anchor.dtype.itemsize

    def _reserve(self, entries: int, strides: Shape) -> Cursor:
        cursor = self.scratch.shifted(self.scratch_entries)._replace(strides=strides)
        self.scratch_entries += round_up(entries, 16)
        return cursor

    def _tiles(self, runs: Runs, body: Callable[[Index, int], Any]) -> None:
        """`body(start, size)` for each tile."""
        start = 0
        for size, count in runs:

            def tile(i: Index, size: int = size, start: int = start) -> None:
                body(self.function.scaled(i, size, start), size)

            self.function.loop(count, tile)
            start += size * count

    def _each_strip(
        self, body: Callable[[Index, int], Any], then: Callable[[Index, Index], Any]
    ) -> None:
        """`body(row, rows)` and `then(row, rows)`. Only `body` is written for each height."""
        function, (tall, talls), (short, _) = self.function, self.strips[0], self.strips[-1]

        def strip(i: Index) -> None:
            if tall == short:
                body(row := function.scaled(i, tall), tall)
                return then(row, tall)
            number = Vec(function, str(i), INDEX, 1)
            is_tall = number.compare("lt", talls)
            row = (number * short + number.where(is_tall, talls)).name
            function.either(is_tall, partial(body, row, tall), partial(body, row, short))
            return then(row, number.matching(tall).where(is_tall, short).name)

        function.loop(sum(count for _, count in self.strips), strip)

    def emit(self, cursors: Cursors) -> None:
        self.loops.nest(list(enumerate(self.batch)), cursors, self._one_matrix)

    def _one_matrix(self, at: Cursors) -> None:
        if self.tiling.packs_left:
            self._pack_left(at[self.left])
        blocks = full_runs(self.n, self.tiling.block)
        self._tiles(blocks, lambda column, width: self._block(moved(at, N, column), width))

    def _block(self, at: Cursors, width: int) -> None:
        tiles = full_runs(width, self.tiling.columns)

        def terms(term: Index, depth: int) -> None:
            right = at[self.right].moved(K, term)
            if self.tiling.packs_right:
                self._pack_right(right, tiles, depth)

            def strip(row: Index, rows: int) -> None:
                left = self._strip_of(at[self.left], row, rows).moved(K, term)
                sums = self.sums if self.in_one_pass else self.sums.moved(M, row)

                def tile(column: Index, columns: int) -> None:
                    part = self._panel_of(right, column, columns, depth)
                    place, sizes = sums.moved(N, column), (rows, columns, depth)
                    if self.tiling.dot_form:
                        self._dot_tile(left, part, place, sizes)
                    else:
                        results = [at[ref].moved(M, row).moved(N, column) for ref in self.distant]
                        self._outer_tile(left, part, place, sizes, results)

                self._tiles(tiles, tile)

            def finish(row: Index, rows: Index) -> None:
                if self.in_one_pass:
                    self._finish(moved(at, M, row), rows, width)

            self._each_strip(strip, finish)

        if not self.in_one_pass:
            zero = self.function.constant(0, self.anchor.dtype, self.lanes)
            vectors = self.m * self.sums.strides[M] // self.lanes
            self.function.loop(vectors, lambda i: self.sums.moved(N, i, self.lanes).store(zero, N))
        self._tiles(full_runs(self.k, self.tiling.depth), terms)
        if not self.in_one_pass:
            self._finish(at, self.m, width)

    def _finish(self, at: Cursors, rows: Index, width: int) -> None:
        def point(at: Cursors, lanes: int) -> None:
            self.loops.evaluate(at, lanes, N, {self.anchor: at["sums"].load(lanes, N)})

        lanes = self.loops.unrolled
        self.loops.nest(
            [(M, rows)],
            at | {"sums": self.sums},
            lambda at: self.loops.across(N, width, lanes, at, point),
        )

    def _put(self, place: Cursor, value: Vec) -> None:
        place.store(value if self.in_one_pass else place.load(value.lanes, N) + value, N)

    # Tiles

    def _zeros(self, count: int) -> list[Vec]:
        return [self.function.constant(0, self.anchor.dtype, self.lanes)] * count

    def _row_of(self, right: Cursor, columns: int) -> list[Vec]:
        """Whole vectors, with zeros after the last column."""
        return [
            right.moved(N, start).load(min(self.lanes, columns - start), N).widened(self.lanes)
            for start in range(0, columns, self.lanes)
        ]

    def _outer_tile(
        self, left: Cursor, right: Cursor, sums: Cursor, sizes: Shape, results: list[Cursor]
    ) -> None:
        rows, columns, _ = sizes
        padded = round_up(columns, self.lanes)
        vectors = padded // self.lanes

        def terms(first: Index, count: Index, totals: Sequence[Vec]) -> list[Vec]:
            column, row = left.moved(K, first).settled(), right.moved(K, first).settled()
            return self.function.loop(
                count, lambda k, *t: step(column.moved(K, k), row.moved(K, k), t), totals
            )

        def step(column: Cursor, row: Cursor, totals: Sequence[Vec]) -> list[Vec]:
            factors = self._row_of(row, padded if self.tiling.packs_right else columns)
            updated, remaining = [], iter(totals)
            for i in range(rows):
                factor = column.moved(M, i).load().repeated(self.lanes)
                updated += [factor.fma(vector, next(remaining)) for vector in factors]
            return updated

        totals = self._prefetching(results, sizes, terms, self._zeros(rows * vectors))
        for place, total in enumerate(totals):
            i, j = divmod(place, vectors)
            self._put(sums.moved(M, i).moved(N, j * self.lanes), total)

    def _prefetching(
        self, results: list[Cursor], sizes: Shape, terms: Callable[..., Any], totals: list[Vec]
    ) -> list[Vec]:
        """A tile's `terms`, in stretches, before each of which one row of `results` is fetched."""
        function, (rows, columns, depth) = self.function, sizes
        length = min(_TERMS_PER_PREFETCH, depth // rows)
        if not results or length < _TERMS_PER_PREFETCH // 4 or rows == 1:
            return terms(0, depth, totals)

        def stretch(row: Index, *totals: Vec) -> list[Vec]:
            for result in results:
                start = result.moved(M, row)
                for column in range(0, columns, ALIGNMENT // result.dtype.itemsize):
                    start.moved(N, column).prefetch()
            number = Vec(function, str(row), INDEX, 1)
            rest = number.matching(depth - (rows - 1) * length)
            count = rest.where(number.compare("eq", rows - 1), length)
            return terms(function.scaled(row, length), count.name, totals)

        return function.loop(rows, stretch, totals)

    def _dot_tile(self, left: Cursor, right: Cursor, sums: Cursor, sizes: Shape) -> None:
        rows, columns, depth = sizes

        def step(at: Cursors, lanes: int, *totals: Vec) -> list[Vec]:
            factors = [
                at["left"].moved(M, i).load(lanes, K).widened(self.lanes) for i in range(rows)
            ]
            updated = []
            for j in range(columns):
                vector = at["right"].moved(N, j).load(lanes, K).widened(self.lanes)
                updated += [f.fma(vector, totals[j * rows + i]) for i, f in enumerate(factors)]
            return updated

        operands = {"left": left, "right": right}
        totals = self.loops.across(
            K, depth, self.lanes, operands, step, self._zeros(rows * columns)
        )
        for i in range(rows):
            row = totals[i::rows] + self._zeros(self.group)
            for j in range(0, columns, self.group):
                self._put(sums.moved(M, i).moved(N, j), self._lane_sums(row[j : j + self.group]))

    def _within_groups(self, a: Vec, b: Vec, picks: Sequence[int]) -> Vec:
        """From each group of lanes of a followed by the same group of b, the lanes `picks`."""
        starts = range(0, self.lanes, self.group)
        sources = [pick + (self.lanes - self.group) * (pick >= self.group) for pick in picks]
        return a.shuffled([start + source for start in starts for source in sources], b)

    def _lane_sums(self, vectors: list[Vec]) -> Vec:
        """One group of lanes, each the sum over all lanes of one of `vectors`."""
        evens, odds = range(0, 2 * self.group, 2), range(1, 2 * self.group, 2)
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [
                self._within_groups(a, b, evens) + self._within_groups(a, b, odds) for a, b in pairs
            ]
        (total,) = vectors
        while total.lanes > self.group:
            half = total.lanes // 2
            total = total.shuffled(range(half)) + total.shuffled(range(half, 2 * half))
        return total

    # Packing

    def _strip_of(self, left: Cursor, row: Index, rows: int) -> Cursor:
        if not self.tiling.packs_left:
            return left.moved(M, row)
        start = self.function.scaled(row, self.k)
        return self.packed_left.shifted(start)._replace(strides=(1, 0, rows))

    def _pack_left(self, left: Cursor) -> None:
        def some_terms(first: Index, terms: int) -> None:
            def strip(row: Index, rows: int) -> None:
                source = left.moved(M, row).moved(K, first).settled()
                packed = self._strip_of(left, row, rows).moved(K, first).settled()
                self.function.loop(
                    terms, lambda k: packed.moved(K, k).store(source.moved(K, k).load(rows, M), M)
                )

            self._tiles(self.strips, strip)

        self._tiles(_stretches(self.k), some_terms)

    def _panel_of(self, right: Cursor, column: Index, columns: int, depth: int) -> Cursor:
        if not self.tiling.packs_right:
            return right.moved(N, column)
        start = self.function.scaled(column, depth)
        return self.panels.shifted(start)._replace(strides=(0, 1, round_up(columns, self.lanes)))

    def _pack_right(self, right: Cursor, tiles: Runs, depth: int) -> None:
        def some_terms(first: Index, terms: int) -> None:
            def panel(column: Index, columns: int) -> None:
                source = right.moved(N, column).moved(K, first)
                packed = self._panel_of(right, column, columns, depth).moved(K, first)
                self._fill_panel(source, packed, columns, terms)

            self._tiles(tiles, panel)

        self._tiles([(depth, 1)] if right.strides[K] == 1 else _stretches(depth), some_terms)

    def _fill_panel(self, right: Cursor, panel: Cursor, columns: int, depth: int) -> None:
        def copy(at: Cursors, terms: int) -> None:
            if terms == self.group and right.strides[K] == 1:
                for start in range(0, columns, self.lanes):
                    rows = self._transposed(at["source"].moved(N, start), columns - start)
                    for term, vector in enumerate(rows):
                        at["panel"].moved(N, start).moved(K, term).store(vector, N)
                return
            for term in range(terms):
                for j, vector in enumerate(self._row_of(at["source"].moved(K, term), columns)):
                    at["panel"].moved(K, term).moved(N, j * self.lanes).store(vector, N)

        cursors = {"source": right, "panel": panel}
        self.loops.across(K, depth, self.group if right.strides[K] == 1 else 1, cursors, copy)

    def _transposed(self, source: Cursor, columns: int) -> list[Vec]:
        """A vector of columns for each of one group of terms, from memory that runs along k."""
        zero = self.function.constant(0, self.anchor.dtype, self.group)
        vectors = []
        for first in range(self.group):
            parts = [
                source.moved(N, column).load(self.group, K) if column < columns else zero
                for column in range(first, self.lanes, self.group)
            ]
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [a.shuffled(range(2 * a.lanes), b) for a, b in pairs]
            vectors += parts
        half = self.group // 2
        low = [lane + side * self.group for lane in range(half) for side in (0, 1)]
        high = [pick + half for pick in low]
        for _ in range(self.group.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self._within_groups(a, b, picks) for a, b in pairs for picks in (low, high)]
        return vectors

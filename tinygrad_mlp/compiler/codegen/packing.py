"""Copying a product's operands to scratch memory, in the order in which its tiles read them."""

from tinygrad_mlp.compiler.codegen.emitter import Cursor, Index
from tinygrad_mlp.compiler.codegen.loops import Cursors, Loops
from tinygrad_mlp.compiler.codegen.shuffles import group_size, transposed
from tinygrad_mlp.compiler.codegen.tiles import K, M, N, each_tile, row_of
from tinygrad_mlp.compiler.scheduling.tiling import Runs, full_runs, round_up

_STRETCH = 16  # terms at a time, so that whole cache lines are read and written


def _stretches(terms: int) -> Runs:
    """A short operand's lines all stay in the cache, so it needs just one."""
    return full_runs(terms, _STRETCH if terms > 8 * _STRETCH else terms)


def strip_in(packed: Cursor, row: Index, rows: int, terms: int) -> Cursor:
    """Where `pack_left` puts the strip that starts at `row`."""
    return packed.shifted(packed.function.scaled(row, terms))._replace(strides=(1, 0, rows))


def panel_in(packed: Cursor, column: Index, columns: int, terms: int, lanes: int) -> Cursor:
    """Where `pack_right` puts the panel that starts at `column`. Zeros fill its last vector."""
    start = packed.function.scaled(column, terms)
    return packed.shifted(start)._replace(strides=(0, 1, round_up(columns, lanes)))


def pack_left(left: Cursor, packed: Cursor, strips: Runs, terms: int) -> None:
    function = left.function

    def stretch(first: Index, count: int) -> None:
        def strip(row: Index, rows: int) -> None:
            source = left.moved(M, row).moved(K, first).settled()
            place = strip_in(packed, row, rows, terms).moved(K, first).settled()
            function.loop(
                count, lambda k: place.moved(K, k).store(source.moved(K, k).load(rows, M), M)
            )

        each_tile(function, strips, strip)

    each_tile(function, _stretches(terms), stretch)


def pack_right(loops: Loops, right: Cursor, packed: Cursor, panels: Runs, terms: int) -> None:
    lanes = loops.target.lanes(right.dtype)

    def stretch(first: Index, count: int) -> None:
        def panel(column: Index, columns: int) -> None:
            source = right.moved(N, column).moved(K, first)
            place = panel_in(packed, column, columns, terms, lanes).moved(K, first)
            _fill(loops, {"source": source, "panel": place}, columns, count, lanes)

        each_tile(loops.function, panels, panel)

    runs_along_terms = right.strides[K] == 1
    each_tile(loops.function, [(terms, 1)] if runs_along_terms else _stretches(terms), stretch)


def _fill(loops: Loops, cursors: Cursors, columns: int, terms: int, lanes: int) -> None:
    """Memory that runs along the terms is transposed, one group of them at a time."""
    dtype = cursors["source"].dtype
    group = group_size(dtype) if cursors["source"].strides[K] == 1 else 1
    zero = loops.function.constant(0, dtype, group)

    def copy(at: Cursors, count: int) -> None:
        source, panel = at["source"], at["panel"]
        if count == group > 1:
            for start in range(0, columns, lanes):
                rows = [
                    source.moved(N, column).load(group, K) if column < columns else zero
                    for column in range(start, start + lanes)
                ]
                for term, vector in enumerate(transposed(rows)):
                    panel.moved(N, start).moved(K, term).store(vector, N)
            return
        for term in range(count):
            for j, vector in enumerate(row_of(source.moved(K, term), columns, lanes)):
                panel.moved(K, term).moved(N, j * lanes).store(vector, N)

    loops.across(K, terms, group, cursors, copy)

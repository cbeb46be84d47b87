"""Tiles, which turn a panel's worth of a matrix's rows on their side.

A tile has a row of `PANEL` samples for each channel, so that one instruction serves many samples
however few the channels are.
"""

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import (
    LANES,
    PANEL,
    if_above,
    lanes_at,
    load_some,
    panel_at,
    reals,
    repeat,
    store_some,
    transposed,
)
from neurodyn._native.vectors import aligned_zeros, padded


def new_tile(n_channels: int) -> Array:
    """Return a tile of zeros, with spare rows to make whole squares."""
    return aligned_zeros((padded(n_channels), PANEL))


@subroutine
def read_tile(tile: Array, rows: Array, first: int) -> None:
    """Fill a tile from row `first` on. Its spare rows become zeros, and spare samples anything."""
    flat, width = reals(rows), rows.shape[1]
    for lane in range(0, min(len(rows) - first, PANEL), LANES):
        at, last = (first + lane) * width, len(flat) - width
        for channel in range(0, width, LANES):
            part, n = flat[channel:], width - channel
            square = transposed((
                load_some(part, at, n),
                load_some(part, min(at + width, last), n),
                load_some(part, min(at + 2 * width, last), n),
                load_some(part, min(at + 3 * width, last), n),
                load_some(part, min(at + 4 * width, last), n),
                load_some(part, min(at + 5 * width, last), n),
                load_some(part, min(at + 6 * width, last), n),
                load_some(part, min(at + 7 * width, last), n),
            ))  # fmt: skip
            for i in range(LANES):
                tile[lanes_at(channel + i, lane)] = square[i]


@subroutine
def write_tile(tile: Array, rows: Array, first: int) -> None:
    """Do the reverse of `read_tile`."""
    flat, width = reals(rows), rows.shape[1]
    for lane in range(0, min(len(rows) - first, PANEL), LANES):
        left = len(rows) - first - lane
        if width == 1:
            store_some(flat, first + lane, left, tile[lanes_at(0, lane)])
            continue
        for at in range(0, width, LANES):
            square = transposed((
                tile[lanes_at(at, lane)], tile[lanes_at(at + 1, lane)],
                tile[lanes_at(at + 2, lane)], tile[lanes_at(at + 3, lane)],
                tile[lanes_at(at + 4, lane)], tile[lanes_at(at + 5, lane)],
                tile[lanes_at(at + 6, lane)], tile[lanes_at(at + 7, lane)],
            ))  # fmt: skip
            for i in range(LANES):
                count = width - at if i < left else 0
                store_some(flat, (first + lane + i) * width + at, count, square[i])


@kernel
def fill_row(tile: Array, channel: int, value: float) -> None:
    """Give all the samples of a channel one value."""
    for lane in range(0, PANEL, LANES):
        tile[lanes_at(channel, lane)] = repeat(value)


@kernel
def clip_tile(tile: Array, limit: float) -> None:
    """Hold all entries within ``[-limit, limit]``."""
    flat = reals(tile)
    for at in range(0, len(flat), LANES):
        x = flat[lanes_at(at)]
        flat[lanes_at(at)] = if_above(x, limit, limit, if_above(-limit, x, -limit, x))


@kernel
def copy_rows(to: Array, to_at: int, source: Array, source_at: int, count: int) -> None:
    """Copy neighbouring channels from one tile to another."""
    for i in range(count):
        to[panel_at(to_at + i, 0)] = source[panel_at(source_at + i, 0)]

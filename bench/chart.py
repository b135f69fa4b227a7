"""Draws each case's ratio to the fastest peer, from the benchmarks' tables, as SVG."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import groupby
from statistics import geometric_mean

from bench.tables import PEER_RATIO, Table

WIDTH, MARGIN, ROW_HEIGHT = 950, 16, 32
AXIS_LEFT, AXIS_RIGHT, MEAN_RIGHT, WORST_LEFT = 230, 570, 625, 645
DOT_OFFSETS = (0, -6, 6, -3, 3)  # so that equal ratios do not hide each other
INK, FAINT, RULE, WIN, LOSS = "#1f2328", "#59636e", "#d8dee4", "#0969da", "#c9420c"
LONGEST_NAME = 36
CAPTION = "Times as fast as the fastest peer: a dot for each case, and orange where opweld loses"


@dataclass(frozen=True)
class Axis:
    """Logarithmic, between two powers of two, which are given by their exponents."""

    low: int
    high: int

    def place(self, ratio: float) -> float:
        share = (math.log2(ratio) - self.low) / (self.high - self.low)
        return AXIS_LEFT + share * (AXIS_RIGHT - AXIS_LEFT)

    def ticks(self) -> list[float]:
        return [2.0**exponent for exponent in range(self.low, self.high + 1)]


def ratios(table: Table) -> list[tuple[float, str]]:
    return [(result.ratio, result.name) for result in table.results if result.ratio]


def is_charted(table: Table) -> bool:
    """Folding and standalone C have ratios too, but not to a library that runs the same work."""
    return PEER_RATIO in table.columns and bool(ratios(table))


def fitting_axis(tables: list[Table]) -> Axis:
    exponents = [math.log2(ratio) for table in tables for ratio, _ in ratios(table)]
    return Axis(math.floor(min(-1, *exponents)), math.ceil(max(1, *exponents)))


def label(x: float, y: float, words: str, colour: str = INK, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 4}" fill="{colour}"{style}>{escape(words)}</text>'


def dot(x: float, y: float, colour: str, words: str) -> str:
    shape = f'<circle cx="{x:.1f}" cy="{y}" r="3.5" fill="{colour}" fill-opacity="0.75">'
    return f"{shape}<title>{escape(words)}</title></circle>"


def draw_table(table: Table, axis: Axis, y: int) -> Iterator[str]:
    cases = sorted(ratios(table))
    yield label(MARGIN, y, f"{table.title} ({len(cases)})")
    for position, (ratio, name) in enumerate(cases):
        height = y + DOT_OFFSETS[position % len(DOT_OFFSETS)]
        yield dot(axis.place(ratio), height, LOSS if ratio < 1 else WIN, f"{name}: {ratio:.2f}")
    mean, (least, name) = geometric_mean(ratio for ratio, _ in cases), cases[0]
    yield label(MEAN_RIGHT, y, f"{mean:.2f}", style=' text-anchor="end"')
    name = name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"
    yield label(WORST_LEFT, y, f"{least:.2f} {name}", LOSS if least < 1 else FAINT)


def draw_axis(axis: Axis, top: int, bottom: int) -> Iterator[str]:
    for tick in axis.ticks():
        x, colour = axis.place(tick), INK if tick == 1 else RULE
        yield f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}"/>'
        yield label(x, bottom + 10, f"{tick:g}", FAINT, ' text-anchor="middle"')


def draw_group(tables: list[Table], axis: Axis, top: int) -> Iterator[str]:
    """The tables of one processor: a row for its name, one for each, and one for the axis."""
    yield label(MARGIN, top, tables[0].processor, style=' font-weight="bold"')
    yield label(MEAN_RIGHT, top, "Geometric mean", FAINT, ' text-anchor="end"')
    yield label(WORST_LEFT, top, "Worst case", FAINT)
    first_edge = top + ROW_HEIGHT // 2
    yield from draw_axis(axis, first_edge, first_edge + ROW_HEIGHT * len(tables))
    for row, table in enumerate(tables, 1):
        yield from draw_table(table, axis, top + ROW_HEIGHT * row)


def framed(shapes: list[str], height: int) -> str:
    """The chart brings its own ground, so it reads the same on a light and on a dark page."""
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">'
    )
    ground = f'<rect width="{WIDTH}" height="{height}" rx="6" fill="white"/>'
    return "\n".join([opening, ground, *shapes, "</svg>\n"])


def draw(measured: list[Table]) -> str:
    tables = list(filter(is_charted, measured))
    if not tables:
        raise ValueError("no table has a ratio to a peer")
    axis, top = fitting_axis(tables), 2 * ROW_HEIGHT
    shapes = [label(MARGIN, 24, CAPTION, style=' font-size="14"')]
    for _, members in groupby(tables, lambda table: table.processor):
        group = list(members)
        shapes += draw_group(group, axis, top)
        top += ROW_HEIGHT * (len(group) + 2)
    return framed(shapes, top - ROW_HEIGHT // 2)

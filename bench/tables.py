"""The Markdown tables that the benchmarks print: how they are written, and read back."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

Row = dict[str, str]

DASH, REFUSED, DIFFERS = "-", "refused", "differs"
PEER_RATIO = "Ratio to fastest peer"
HEADING_OR_TABLE = re.compile(r"^#+ (.*)|((?:^\|.*\n?)+)", re.MULTILINE)
NAME_COLUMNS = ("Case", "Model", "Feed")
TIME_COLUMNS = ("opweld, ms", "standalone, ms")


@dataclass(frozen=True)
class Result:
    name: str
    figure: float | None  # opweld's own, in the table's unit
    ratio: float | None  # above 1 where opweld is faster


@dataclass(frozen=True)
class Table:
    heading: str  # A table of rates has its unit after the last comma.
    setup: dict[str, str]  # Of the run that printed it.
    rows: list[Row]

    @property
    def columns(self) -> list[str]:
        return list(self.rows[0])

    @property
    def title(self) -> str:
        return self.heading.rpartition(", ")[0] if "opweld" in self.columns else self.heading

    @property
    def unit(self) -> str:
        return self.heading.rpartition(", ")[2] if "opweld" in self.columns else "ms"

    @property
    def processor(self) -> str:
        return self.setup.get("CPU", "an unnamed processor")

    @property
    def results(self) -> list[Result]:
        """None, unless it times opweld case by case."""
        is_timed = {"opweld", *TIME_COLUMNS} & set(self.columns)
        return list(map(result, self.rows)) if is_timed else []

    @property
    def failures(self) -> list[str]:
        """The cases that opweld refused, or got wrong."""
        failed = (REFUSED, DIFFERS)
        return [result(row).name for row in self.rows if cell(row, *TIME_COLUMNS) in failed]


def row_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def heading_lines(columns: Sequence[str]) -> list[str]:
    return [row_line(columns), row_line(["---", *["---:"] * (len(columns) - 1)])]


def summary(ratios: dict[str, float | None]) -> str:
    """A sentence on a table of several cases."""
    known = [(ratio, name) for name, ratio in ratios.items() if ratio]
    if len(known) < 2:
        return ""
    mean, (least, name) = geometric_mean(ratio for ratio, _ in known), min(known)
    part = f" of the {len(known)} that have a ratio" if len(known) < len(ratios) else ""
    return f"The geometric mean{part} is {mean:.2f}, and the least is {least:.2f} ({name})."


def cells(line: str) -> list[str]:
    return [text.strip() for text in line.strip().strip("|").split("|")]


def cell(row: Row, *columns: str) -> str:
    """From the first of the columns that the row has."""
    return next((row[column] for column in columns if column in row), DASH)


def number(text: str) -> float | None:
    """A 0 after rounding is no figure either."""
    return None if text in (DASH, REFUSED, DIFFERS) else float(text) or None


def result(row: Row) -> Result:
    name = " ".join(row[column] for column in NAME_COLUMNS if column in row)
    figure, ratio = cell(row, "opweld", *TIME_COLUMNS), cell(row, PEER_RATIO, "Ratio")
    return Result(name, number(figure), number(ratio))


def read_tables(text: str) -> list[Table]:
    """Each table that has rows, with the heading and the last setup above it."""
    tables, heading, setup = [], "", {}
    for title, body in HEADING_OR_TABLE.findall(text):
        heading = title or heading
        lines = [cells(line) for line in body.splitlines()]
        rows = [dict(zip(lines[0], line, strict=False)) for line in lines[2:]]
        if rows and "Item" in rows[0]:
            setup = {row["Item"]: row["Value"] for row in rows}
        elif rows:
            tables.append(Table(heading, setup, rows))
    return tables

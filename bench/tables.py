"""Reads the Markdown tables that the benchmarks print, from a saved run or from the manual."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

Row = dict[str, str]

HEADING_OR_TABLE = re.compile(r"^#+ (.*)|((?:^\|.*\n?)+)", re.MULTILINE)
NAME_COLUMNS = ("Case", "Model", "Feed")
TIME_COLUMNS = ("opweld, ms", "standalone, ms")


@dataclass(frozen=True)
class Result:
    name: str
    figure: float | None  # opweld's own, in the section's unit
    ratio: float | None  # above 1 where opweld is faster


@dataclass(frozen=True)
class Section:
    title: str
    unit: str
    processor: str
    columns: tuple[str, ...]
    results: tuple[Result, ...]


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().strip("|").split("|")]


def tables(text: str) -> Iterator[tuple[str, list[Row]]]:
    """Each table that has rows, with the heading above it."""
    heading = ""
    for title, table in HEADING_OR_TABLE.findall(text):
        heading = title or heading
        lines = [cells(line) for line in table.splitlines()]
        if len(lines) > 2:
            yield heading, [dict(zip(lines[0], line, strict=False)) for line in lines[2:]]


def number(row: Row, *columns: str) -> float | None:
    """From the first of the columns that the row has. A dash, or 0 after rounding, is no figure."""
    text = next((row[column] for column in columns if column in row), "-")
    return None if text == "-" else float(text) or None


def result(row: Row) -> Result:
    name = " ".join(row[column] for column in NAME_COLUMNS if column in row)
    ratio = number(row, "Ratio to fastest peer", "Ratio")
    return Result(name, number(row, "opweld", *TIME_COLUMNS), ratio)


def read_sections(text: str) -> list[Section]:
    """The tables that time opweld case by case. Each has the CPU of the last setup above it."""
    sections, processor = [], "an unnamed processor"
    for heading, rows in tables(text):
        columns = tuple(rows[0])
        processor = next((row["Value"] for row in rows if row.get("Item") == "CPU"), processor)
        if "opweld" in columns:
            title, _, unit = heading.rpartition(", ")
        elif set(columns) & set(TIME_COLUMNS):
            title, unit = heading, "ms"
        else:
            continue
        sections.append(Section(title, unit, processor, columns, tuple(map(result, rows))))
    return sections

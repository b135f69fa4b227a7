"""Puts a run's tables into the manual: its data file, and from that its page and its chart.

The data file has the last measurement of every table. On the page, this writes what lies between
`<!-- rows: TITLE -->` or `<!-- means: TITLE; TITLE -->` and the next `<!-- end -->`.
"""

import argparse
import json
import re
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from bench import chart
from bench.models import ROOT
from bench.tables import PEER_RATIO, Table, heading_lines, read_tables, row_line, summary

PAGE = ROOT / "docs" / "performance.md"
BLOCK = re.compile(r"(<!-- (rows|means): (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)
MEAN_COLUMNS = ("Section", "Cases", "Geometric mean", "Minimum", "Worst case", "CPU")
UNMEASURED = ["Not yet measured."]


def read_data(path: Path) -> list[Table]:
    return [Table(**fields) for fields in json.loads(path.read_text("utf-8"))]


def data_text(tables: list[Table]) -> str:
    """JSON with a line for each row."""
    spread = json.dumps(list(map(asdict, tables)), indent=1, ensure_ascii=False)
    return re.sub(r"\n {4}|\n {3}(?=})", " ", spread) + "\n"


def caption(table: Table) -> str:
    names = {column.partition(",")[0] for column in table.columns} | {"opweld"}
    versions = [f"{name} {version}" for name, version in table.setup.items() if name in names]
    return "; ".join([table.processor, *versions]) + "."


def all_rows(table: Table) -> list[str]:
    ratios = {result.name: result.ratio for result in table.results}
    mean = summary(ratios) if PEER_RATIO in table.columns and table.unit == "ms" else ""
    rows = (row_line(row.values()) for row in table.rows)
    return [*heading_lines(table.columns), *rows, "", *filter(None, [mean, caption(table)])]


def mean_row(table: Table) -> str:
    ratios = chart.ratios(table)
    mean, (least, name) = geometric_mean(ratio for ratio, _ in ratios), min(ratios)
    figures = str(len(ratios)), f"{mean:.2f}", f"{least:.2f}"
    return row_line([table.title, *figures, name, table.processor])


def filled(page: str, tables: list[Table]) -> str:
    by_title = {table.title: table for table in tables}

    def fill(block: re.Match[str]) -> str:
        opening, kind, titles, end = block.groups()
        found = [by_title[title] for title in re.split(r";\s+", titles) if title in by_title]
        if not found:
            lines = UNMEASURED
        elif kind == "rows":
            lines = all_rows(*found)
        else:
            lines = [*heading_lines(MEAN_COLUMNS), *map(mean_row, found)]
        return "\n".join([opening, *lines, "", end])

    return BLOCK.sub(fill, page)


def record(run: str, page: Path = PAGE) -> None:
    """Replaces the tables that both the run and the page have, and keeps the others."""
    data, text = page.with_suffix(".json"), page.read_text("utf-8")
    titles = [title for block in BLOCK.findall(text) for title in re.split(r";\s+", block[2])]
    latest = {table.title: table for table in read_data(data) + read_tables(run)}
    tables = [latest[title] for title in titles if title in latest]
    contents = {data: data_text(tables), page: filled(text, tables)}
    contents[page.with_suffix(".svg")] = chart.draw(tables)
    for path, content in contents.items():
        path.write_text(content, "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.page", description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="what scripts/bench printed")
    try:
        record("\n".join(path.read_text("utf-8") for path in parser.parse_args().runs))
    except (OSError, ValueError) as error:
        parser.exit(1, f"bench.page: {error}\n")


if __name__ == "__main__":
    main()

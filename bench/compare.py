"""Compares two saved runs of the benchmarks, case by case. Above 1, the second is better."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from bench.report import print_row, start_table
from bench.tables import DASH, Result, Table, read_tables

CASE_COLUMNS = ("Case", "Before", "After", "Speed-up", "Ratio before", "Ratio after", "Change")
MEAN_COLUMNS = ("Section", "Cases", "Speed-up", "Change of ratio", "Least speed-up", "Its case")


@dataclass(frozen=True)
class Pair:
    before: Result
    after: Result
    is_time: bool

    @property
    def speed_up(self) -> float | None:
        if self.is_time:
            return quotient(self.before.figure, self.after.figure)
        return quotient(self.after.figure, self.before.figure)

    @property
    def ratio_change(self) -> float | None:
        return quotient(self.after.ratio, self.before.ratio)


def quotient(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value]
    return geometric_mean(known) if known else None


def spell(value: float | None, digits: int = 2) -> str:
    return f"{value:.{digits}f}" if value else DASH


def by_case(tables: list[Table]) -> dict[tuple[str, str, str], Result]:
    return {
        (table.title, table.unit, result.name): result
        for table in tables
        for result in table.results
    }


def print_cases(title: str, pairs: list[Pair]) -> None:
    start_table(title, *CASE_COLUMNS)
    for pair in pairs:
        figures = (spell(result.figure, 1) for result in (pair.before, pair.after))
        rest = (pair.speed_up, pair.before.ratio, pair.after.ratio, pair.ratio_change)
        print_row(pair.after.name, *figures, *map(spell, rest))


def print_means(title: str, pairs: list[Pair]) -> None:
    worst = min(pairs, key=lambda pair: pair.speed_up or float("inf"))
    means = mean([pair.speed_up for pair in pairs]), mean([pair.ratio_change for pair in pairs])
    print_row(title, str(len(pairs)), *map(spell, means), spell(worst.speed_up), worst.after.name)


def print_differences(before: list[Table], after: list[Table]) -> None:
    """What makes the two runs less than comparable."""
    if lone := len(by_case(before).keys() ^ by_case(after).keys()):
        print(f"\nCases that only one run has, and that are left out: {lone}.")
    first, second = (sorted({table.processor for table in run}) for run in (before, after))
    if first != second:
        print(f"\nThe processors differ: {', '.join(first)}, and then {', '.join(second)}.")


def compare(before: list[Table], after: list[Table]) -> None:
    earlier, groups = by_case(before), dict[str, list[Pair]]()
    for (title, unit, name), result in by_case(after).items():
        if match := earlier.get((title, unit, name)):
            groups.setdefault(f"{title}, {unit}", []).append(Pair(match, result, unit == "ms"))
    if not groups:
        raise ValueError("the runs have no case in common")
    for title, pairs in groups.items():
        print_cases(title, pairs)
    start_table("Geometric means", *MEAN_COLUMNS)
    for title, pairs in groups.items():
        print_means(title, pairs)
    print_means("All", [pair for pairs in groups.values() for pair in pairs])
    print_differences(before, after)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compare", description=__doc__)
    parser.add_argument("before", type=Path, help="what scripts/bench printed before a change")
    parser.add_argument("after", type=Path, help="and after it")
    paths = vars(parser.parse_args()).values()
    try:
        compare(*(read_tables(path.read_text("utf-8")) for path in paths))
    except (OSError, ValueError) as error:
        parser.exit(1, f"bench.compare: {error}\n")


if __name__ == "__main__":
    main()

"""The page, the chart and the comparison of two runs, from tables as the benchmarks print them."""

import shutil
from xml.etree import ElementTree

import pytest

from bench import chart, compare, page, report
from bench.cases import CORE_CASES
from bench.measure import Measurement
from bench.tables import read_tables

SUFFIXES = (".md", ".json", ".svg")


def saved_run(rates=(10, 40), ratios=(0.5, 2), milliseconds=8, processor="One"):
    return f"""
## Setup

| Item | Value |
| --- | ---: |
| CPU | {processor} |

## Copies, GB/s

| Case | opweld | Ratio to fastest peer |
| --- | ---: | ---: |
| small | {rates[0]} | {ratios[0]} |
| large | {rates[1]} | {ratios[1]} |

## Whole models

| Model | Feed | opweld, ms | onnxruntime, ms | Ratio to fastest peer |
| --- | ---: | ---: | ---: | ---: |
| tiny | 1x2 | {milliseconds} | 8 | {8 / milliseconds} |
"""


def compared(capsys, before, after):
    compare.compare(read_tables(before), read_tables(after))
    return capsys.readouterr().out


@pytest.fixture
def copy_of_page(tmp_path):
    for suffix in SUFFIXES:
        shutil.copy(page.PAGE.with_suffix(suffix), tmp_path)
    return tmp_path / page.PAGE.name


def test_the_committed_page_and_chart_are_those_of_the_data(copy_of_page):
    page.record("", copy_of_page)
    for suffix in SUFFIXES:
        made, kept = (path.with_suffix(suffix).read_text() for path in (copy_of_page, page.PAGE))
        assert made == kept, "run: python -m bench.page"
    assert "control flow" in made and "Matrix products" in made and "unnamed" not in made


def test_a_run_replaces_its_own_tables_and_names_its_processor(copy_of_page):
    before = {table.title: table for table in page.read_data(page.PAGE.with_suffix(".json"))}
    run = saved_run().replace("Copies", "Core cases").replace("Whole models", "Float models")
    page.record(run, copy_of_page)
    after = page.read_data(copy_of_page.with_suffix(".json"))
    changed = [table.title for table in after if table != before.get(table.title)]
    assert changed == ["Float models", "Core cases"] and before.keys() <= {t.title for t in after}
    text, drawn = copy_of_page.read_text(), copy_of_page.with_suffix(".svg").read_text()
    assert "| tiny | 1x2 | 8 | 8 | 1.0 |\n\nOne.\n" in text
    assert "| Core cases | 2 | 1.00 | 0.50 | small | One |" in text
    assert drawn.index("Float models") < drawn.index("control flow") < drawn.index("Core cases")


def test_what_the_benchmarks_print_is_read_back(capsys):
    case = CORE_CASES[0]
    seconds = {"opweld": case.work / 8e9, "numpy": case.work / 2e9}
    report.print_setup({}, seed=1, rounds=1)
    report.start_throughput("Fused cases, seeded shapes", seconds)
    report.print_throughput(Measurement(case, seconds), seconds)
    (section,) = read_tables(capsys.readouterr().out)
    assert (section.title, section.unit) == ("Fused cases, seeded shapes", "GB/s")
    assert section.processor == report.processor_name()
    assert [vars(result) for result in section.results] == [
        {"name": case.name, "figure": 8, "ratio": 4}
    ]


def test_a_dot_stands_at_its_ratio_and_a_loss_has_its_own_colour():
    drawn = chart.draw(read_tables(saved_run()))
    dots = ElementTree.fromstring(drawn).findall("{*}circle")
    assert {dot[0].text: (float(dot.get("cx")), dot.get("fill")) for dot in dots} == {
        "small: 0.50": (chart.AXIS_LEFT, chart.LOSS),
        "large: 2.00": (chart.AXIS_RIGHT, chart.WIN),
        "tiny 1x2: 1.00": ((chart.AXIS_LEFT + chart.AXIS_RIGHT) / 2, chart.WIN),
    }
    assert ">0.50 small<" in drawn and ">One<" in drawn


def test_higher_rates_and_lower_times_are_speed_ups(capsys):
    printed = compared(capsys, saved_run(), saved_run((40, 10), (1, 2), milliseconds=1))
    means = read_tables(printed)[-1].rows
    assert [list(row.values()) for row in means] == [
        ["Copies, GB/s", "2", "1.00", "1.41", "0.25", "large"],
        ["Whole models, ms", "1", "8.00", "8.00", "8.00", "tiny 1x2"],
        ["All", "3", "2.00", "2.52", "0.25", "large"],
    ]
    assert "left out" not in printed and "differ" not in printed


def test_runs_that_are_not_alike(capsys):
    after = saved_run(ratios="--", processor="Two").replace("large", "huge")
    printed = compared(capsys, saved_run(), after)
    assert "| small | 10.0 | 10.0 | 1.00 | 0.50 | - | - |" in printed
    assert "left out: 2." in printed and "differ: One, and then Two." in printed


def test_text_without_figures_is_refused():
    with pytest.raises(ValueError, match="no table"):
        chart.draw(read_tables("# Nothing"))
    with pytest.raises(ValueError, match="no case in common"):
        compare.compare(read_tables(saved_run()), [])

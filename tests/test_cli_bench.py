"""The form of the table that `opweld bench` prints, and the data that it draws."""

import re
from pathlib import Path

import numpy as np
import pytest

from test_cli import kernel_cache, refuse, scratch_folder, succeed  # noqa: F401

RATE = r"(?:\d+\.\d|-)"
ROW = re.compile(rf"(\d+|total) +\d+\.\d +({RATE}) +({RATE})(?:  (.+))?")
LOOKUP = "op f(table: f32[V, D], id: i64[N]) -> (y: f32[N, D]) { y[n, d] = table[id[n], d] }"


def rows_of(output):
    """The label, GB/s, GFLOP/s and title of each row."""
    table = output[output.index("kernel ") :].splitlines()
    assert table[0].split() == ["kernel", "microseconds", "GB/s", "GFLOP/s", "computes"]
    return [ROW.fullmatch(line).groups() for line in table[1:]]


def bench(text, arguments):
    Path("f.ow").write_text(text)
    return succeed(f"bench f.ow {arguments} --device eval")


def test_the_rows_are_the_kernels_that_explain_shows():
    Path("f.ow").write_text(
        "op f(x: f32[N], z: f32[M]) -> (y: f32[N], w: f32[M]) { y[n] = 2 * x[n]; w[m] = z[m] + 1 }"
    )
    output = succeed("bench f.ow x=f32[1000] z=f32[77]")
    assert 5 <= int(re.match(r"f on cpu: medians of (\d+) calls\nkernel", output)[1]) <= 2000
    *kernels, total = rows_of(output)
    explained = re.findall(
        r"(?m)^kernel (\d+): (.+)", succeed("explain f.ow x=f32[1000] z=f32[77]")
    )
    assert [(row[0], row[3]) for row in kernels] == explained and len(kernels) == 2
    assert total[0] == "total"
    assert all("-" not in row[1:3] for row in [*kernels, total])


@pytest.mark.parametrize(
    "arguments",
    [
        "copy.ow x=bf16[3,0]",
        "copy.ow x=[1,2] out=[0,0]",
        "copy.ow x=bool[] y=bool[]",
        "assign target=f16[4,5] source=u64[5]",
        "ops.ow:row_range x=i8[300,2] low=i8[300]",
        "ops.ow:sgd_step w=[1,2] grad=f32[2] rate=f32[1]",
    ],
)
def test_the_evaluator_has_times_but_no_rates(arguments):
    rows = rows_of(succeed(f"bench {arguments} --device eval"))
    assert rows[-1][0] == "total"
    assert all(row[1:3] == ("-", "-") for row in rows)


@pytest.mark.parametrize(("rows", "ids"), [(50, 1000), (1000, 50), (2, 1000), (1, 100)])
def test_drawn_integers_span_the_dimension_that_they_subscript(rows, ids):
    output = bench(LOOKUP, f"table=f32[{rows},8] id=i64[{ids}]")
    assert f"drawn integers are below {rows}\n" in output


def test_drawn_values_vary_and_are_in_range():
    text = """op f(x: f16[N], k: i8[N], b: bool[N], top: size) {
        require min(n: x[n]) > 0 and min(n: x[n]) < 0.1 and max(n: x[n]) > 0.9 and max(n: x[n]) <= 1
        require min(n: k[n]) == 0 and max(n: k[n]) == top - 1
        require any(n: b[n]) and not all(n: b[n])
    }"""
    assert "below 7\n" in bench(text, "x=f16[500] k=i8[500] b=bool[500] top=7")


def test_every_call_starts_from_the_same_values_and_the_file_stays():
    np.save("w.npy", np.ones((2, 3), np.int32).T)
    before = Path("w.npy").read_bytes()
    bench("op f(w: mut i32[A...]) { require all(a...: w[a...] == 1); w[a...] = 2 }", "w=w.npy")
    assert Path("w.npy").read_bytes() == before


def test_failures_print_no_table():
    Path("f.ow").write_text(LOOKUP)
    assert "outside dimension 0" in refuse("bench f.ow table=f32[0,8] id=i64[9] --device eval")
    assert "subscript 5" in refuse("bench f.ow table=f32[3,8] id=[5] --device eval")
    assert "id is missing" in refuse("bench f.ow table=f32[3,8]")
    assert "out of memory" in refuse(f"bench copy.ow x=f32[{2**50}]")
    assert "only run" in refuse("bench copy.ow x=f32[2] -o out", status=2)

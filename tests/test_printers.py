"""What ow.explain() prints for each intermediate form."""

import re

import numpy as np
import pytest

import opweld as ow
from checks import operator

CENTRE = """op f(x: f32[N, C]) -> (y: f32[N, C]) {
    top[n] = max(c: x[n, c])
    y[n, c] = x[n, c] - top[n]
}"""
MATRIX = np.zeros((300, 200), np.float32)


def test_stages_name_tensors_and_formulas():
    text = ow.explain(operator(CENTRE), MATRIX, emit="stages")
    assert "operand x: f32[x.shape[0], x.shape[1]]" in text
    assert re.search(r"temporary top#\d+: f32\[x.shape\[0\]\]", text)
    assert text.count("stage(") == 2
    assert "reduce(max over" in text


def test_loops_show_the_schedule():
    text = ow.explain(operator(CENTRE), MATRIX, emit="loops")
    assert re.search(r"reduce accumulator\d+\(m..\) {", text)
    assert re.search(r"vector\(\d+\)", text)
    assert text.count("{") == text.count("}")


def test_loops_transpose_only_where_the_layouts_differ():
    assert "transpose" in ow.explain(ow.assign, MATRIX, MATRIX.T.copy().T, emit="loops")
    assert "transpose" not in ow.explain(ow.assign, MATRIX, MATRIX.copy(), emit="loops")


def test_stores_stream_only_beyond_the_cache():
    for cache_bytes, streams in [(0, True), (1 << 40, False)]:
        ow.configure(cache_bytes=cache_bytes)
        assert (
            "streaming" in ow.explain(ow.assign, MATRIX, MATRIX.copy(), emit="loops")
        ) == streams


def test_the_plan_guards_allocates_and_launches():
    ow.configure(fuse=False)
    text = ow.explain(operator(CENTRE), MATRIX, emit="plan")
    assert re.search(
        r"guard .*result y: f32\[.*allocate top#\d+: .*launch kernel_0\(", text, re.DOTALL
    )


def test_c_does_not_depend_on_sizes_within_a_class():
    texts = {ow.explain(ow.assign, np.zeros(n), np.zeros(n, np.int8), emit="c") for n in (77, 901)}
    assert len(texts) == 1


@pytest.mark.parametrize("form", ["stages", "groups", "loops", "plan", "c"])
def test_explaining_runs_nothing(form):
    target, compilations = np.zeros(99), ow.info()["compilations"]
    assert ow.explain(ow.assign, target, np.ones(99, np.uint16), emit=form).strip()
    assert not target.any()
    assert ow.info()["compilations"] == compilations


def test_an_unknown_form_is_quoted():
    with pytest.raises(ow.ArgumentError, match="fortran"):
        ow.explain(ow.assign, MATRIX, MATRIX, emit="fortran")


def test_groups_show_sweeps_and_what_is_local():
    text = ow.explain(operator(CENTRE), MATRIX, emit="groups")
    assert (text.count("group("), text.count("sweep("), text.count("reduce(")) == (1, 2, 1)
    assert "local top" in text

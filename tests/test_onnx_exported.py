"""Tiny versions of real models, as PyTorch exports them. Skipped without the exporters."""

from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest

import opweld as ow
from bench import folding, models
from onnx_models import run_on_peer

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def sources():
    for package in folding.PACKAGES:
        if not find_spec(package):
            pytest.skip(f"needs {package}")
    return models.exported(models.NAMES, tiny=True)


@pytest.fixture(scope="module")
def folded(sources, tmp_path_factory):
    @cache
    def fold(name):
        target = tmp_path_factory.mktemp(name) / "folded.onnx"
        ow.fold(sources[name], target)
        return target

    return fold


@pytest.fixture(params=["exported", "folded"])
def path_of(request, sources, folded):
    return folded if request.param == "folded" else sources.get


@pytest.mark.parametrize("name", models.NAMES)
def test_a_model_runs_as_on_onnx_runtime(name, sources, path_of):
    ow.configure(device="cpu")
    model = ow.load(path_of(name))
    for feed in models.feeds(sources[name]):
        expected = run_on_peer(sources[name], feed)
        assert models.worst_error(model.run(feed).values(), expected) < models.TOLERANCE


@pytest.mark.parametrize("name", models.NAMES)
def test_a_folded_model_is_valid_and_means_the_same(name, sources, folded):
    assert folding.checked_error(sources[name], folded(name)) < models.TOLERANCE
    before, after = ow.load(sources[name]), ow.load(folded(name))
    assert (after.inputs, after.outputs) == (before.inputs, before.outputs)


@pytest.mark.parametrize("name", models.NAMES)
def test_a_folded_model_is_no_larger_and_as_short_as_onnxslim_makes_it(
    name, sources, folded, tmp_path
):
    folding.slim(sources[name], tmp_path / "slim.onnx")
    assert folding.node_count(folded(name)) <= folding.node_count(tmp_path / "slim.onnx")
    assert folding.byte_count(folded(name)) <= 1.01 * folding.byte_count(sources[name])


@pytest.mark.parametrize(
    ("name", "rows"), [("minilm", 512), ("minilm_dynamo", 512), ("distilgpt2", 1024)]
)
def test_a_sequence_must_fit_the_table_of_positions(name, rows, path_of):
    model = ow.load(path_of(name))
    feed = {port.name: np.ones((1, rows + 1), np.int64) for port in model.inputs}
    with pytest.raises(ow.Error, match=f"^sequence must be at most {rows}, but is {rows + 1}"):
        model.run(feed)

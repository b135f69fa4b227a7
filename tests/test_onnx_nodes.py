"""ONNX's own node tests, through opweld.backend. With --full, all of them also run compiled."""

import random

import onnx
import pytest
from onnx import numpy_helper

import opweld as ow
import opweld.backend
from onnx_cases import all_cases
from onnx_folding import fold
from onnx_models import assert_close, run

COMPILED_SHARE, FOLDED_SHARE = 0.04, 0.2
BFLOAT16_RTOL = 2**-6  # as in ONNX's own runner


def is_drawn(config, case, share):
    chance = random.Random(f"{config.getoption('--seed')} {case.name}").random()
    return config.getoption("--full") or chance < share


def pytest_generate_tests(metafunc):
    config = metafunc.config
    if "foreign_case" in metafunc.fixturenames:
        cases = [case for case in all_cases() if not case.is_in_scope]
        metafunc.parametrize("foreign_case", cases, ids=lambda case: case.name)
        return
    if "folded_case" in metafunc.fixturenames:
        cases = [
            case
            for case in all_cases()
            if case.is_in_scope and is_drawn(config, case, FOLDED_SHARE)
        ]
        metafunc.parametrize("folded_case", cases, ids=lambda case: case.name)
        return
    runs = []
    for case in all_cases():
        is_compiled = is_drawn(config, case, COMPILED_SHARE)
        devices = ["eval", config.getoption("--device") or "cpu"][: 1 + is_compiled]
        if case.is_in_scope:
            runs += [pytest.param(case, device, id=f"{device}-{case.name}") for device in devices]
    metafunc.parametrize("case, device", runs)


def check_outputs(case, results, outputs):
    for actual, expected in zip(results, outputs, strict=True):
        is_bfloat16 = expected.dtype.name == "bfloat16"
        rtol = max(case.rtol, BFLOAT16_RTOL) if is_bfloat16 else case.rtol
        assert_close(actual, expected, rtol, case.atol)


def test_in_scope(case, device):
    ow.configure(device=device)
    prepared = opweld.backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        check_outputs(case, prepared.run(inputs), outputs)


def test_with_constant_inputs_it_folds_away(folded_case):
    model = onnx.load_from_string(folded_case.model)
    inputs, outputs = folded_case.data_sets[0]
    for port, array in zip(model.graph.input, inputs, strict=True):
        model.graph.initializer.append(numpy_helper.from_array(array, port.name))
    del model.graph.input[:]
    folded = fold(model, growth_limit=1 << 30)
    assert set(folded.ops.split()) <= {"Identity"}, folded.report.kept
    check_outputs(folded_case, run(folded.model, {}), outputs)


def test_cleaning_up_keeps_its_meaning(evaluator, folded_case):
    inputs, outputs = folded_case.data_sets[0]
    model = fold(folded_case.model).model
    if is_valid(folded_case.model):
        onnx.checker.check_model(model, full_check=True)
    check_outputs(folded_case, opweld.backend.run_model(model, inputs), outputs)


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def test_out_of_scope_is_refused_and_passes_through_folding(foreign_case):
    for model in (foreign_case.model, fold(foreign_case.model).model):
        with pytest.raises(ow.UnsupportedError):
            opweld.backend.run_model(model, foreign_case.data_sets[0][0])

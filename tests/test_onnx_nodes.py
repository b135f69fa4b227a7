"""ONNX's own node tests, through opweld.backend. With --full, all of them also run compiled."""

import random

import pytest

import opweld as ow
import opweld.backend
from onnx_cases import all_cases
from onnx_models import assert_close

COMPILED_SHARE = 0.04
BFLOAT16_RTOL = 2**-6  # as in ONNX's own runner


def pytest_generate_tests(metafunc):
    config = metafunc.config
    if "foreign_case" in metafunc.fixturenames:
        cases = [case for case in all_cases() if not case.is_in_scope]
        metafunc.parametrize("foreign_case", cases, ids=lambda case: case.name)
        return
    runs = []
    for case in all_cases():
        chance = random.Random(f"{config.getoption('--seed')} {case.name}").random()
        is_compiled = config.getoption("--full") or chance < COMPILED_SHARE
        devices = ["eval", config.getoption("--device") or "cpu"][: 1 + is_compiled]
        if case.is_in_scope:
            runs += [pytest.param(case, device, id=f"{device}-{case.name}") for device in devices]
    metafunc.parametrize("case, device", runs)


def test_in_scope(case, device):
    ow.configure(device=device)
    prepared = opweld.backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        for actual, expected in zip(prepared.run(inputs), outputs, strict=True):
            is_bfloat16 = expected.dtype.name == "bfloat16"
            rtol = max(case.rtol, BFLOAT16_RTOL) if is_bfloat16 else case.rtol
            assert_close(actual, expected, rtol, case.atol)


def test_out_of_scope_is_refused(foreign_case):
    with pytest.raises(ow.UnsupportedError):
        opweld.backend.run_model(foreign_case.model, foreign_case.data_sets[0][0])

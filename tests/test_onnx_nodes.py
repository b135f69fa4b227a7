"""ONNX's own node tests, through opweld.backend. With --full, all of them also run compiled."""

import random
import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import opweld as ow
import opweld.backend
from onnx_cases import all_cases
from onnx_folding import fold
from onnx_models import assert_close, run

COMPILED_SHARE, FOLDED_SHARE = 0.04, 0.2
# OpenCL gets one case of each of these kinds, or with --full, a dozen.
OPENCL_KINDS = [
    "^(if|loop|scan|range.*expanded|nonzero|compress)",
    "empty|zero_size|zero_dim|out_of_bounds",
    "lstm|gru|rnn",
    "^(dft|stft|hann|hamming|blackman|mel)",
    "bernoulli|training_dropout",
    "",
]
BFLOAT16_RTOL = 2**-6  # as in ONNX's own runner
UNREACHABLE = pytest.mark.xfail(reason="the sum rounds to 1", raises=AssertionError, strict=True)
NOISY = pytest.mark.xfail(reason="it expects a rounding error", raises=AssertionError)


def is_drawn(config, case, share):
    chance = random.Random(f"{config.getoption('--seed')} {case.name}").random()
    return config.getoption("--full") or chance < share


def loses_its_answer(case):
    """These spell LogSoftmax as log(sum(exp(x))), where the sum rounds to 1. Yet they expect what
    the operator itself gives. Those in f16 get it, as their sum is held in f32."""
    pattern = r"logsoftmax_small_log_probability_(?!float16).*_expanded(_ver18)?"
    return re.fullmatch(pattern, case.name)


def expects_noise(case):
    """Where the answer is 0, these expect the 1.9e-7 that NumPy's transform leaves in f32."""
    return case.name in ("dft_inverse", "dft_inverse_opset19")


def has_only_tensors(case):
    """No initializer can be a sequence or an optional."""
    graph = onnx.load_from_string(case.model).graph
    kinds = {port.type.WhichOneof("value") for port in (*graph.input, *graph.output)}
    return not kinds & {"sequence_type", "optional_type"}


def parameter(case, *others):
    marks = [UNREACHABLE] if loses_its_answer(case) else [NOISY] if expects_noise(case) else []
    return pytest.param(case, *others, id="-".join([*others, case.name]), marks=marks)


def devices_for(config, case):
    is_compiled = is_drawn(config, case, COMPILED_SHARE)
    return ["eval", config.getoption("--device") or "cpu"][: 1 + is_compiled]


def drawn_for_opencl(config, cases):
    chance, drawn = random.Random(config.getoption("--seed")), {}
    for kind in OPENCL_KINDS:
        alike = [case for case in cases if re.search(kind, case.name)]
        chance.shuffle(alike)
        drawn |= {case.name: case for case in alike[: 12 if config.getoption("--full") else 1]}
    return drawn.values()


def pytest_generate_tests(metafunc):
    config = metafunc.config
    ours = [case for case in all_cases() if case.is_in_scope]
    if "foreign_case" in metafunc.fixturenames:
        cases = [parameter(case) for case in all_cases() if not case.is_in_scope]
        metafunc.parametrize("foreign_case", cases)
    elif "folded_case" in metafunc.fixturenames:
        drawn = [case for case in ours if is_drawn(config, case, FOLDED_SHARE)]
        if metafunc.function is test_with_constant_inputs_it_folds_away:
            drawn = filter(has_only_tensors, drawn)
        cases = [parameter(case) for case in drawn if not case.is_random]
        metafunc.parametrize("folded_case", cases)
    elif "opencl_case" in metafunc.fixturenames:
        metafunc.parametrize("opencl_case", list(map(parameter, drawn_for_opencl(config, ours))))
    elif "case" in metafunc.fixturenames:
        runs = [parameter(case, device) for case in ours for device in devices_for(config, case)]
        metafunc.parametrize("case, device", runs)


def check_outputs(case, results, outputs):
    for actual, expected in zip(results, outputs, strict=True):
        if case.is_random:  # test_onnx_random.py tests the distributions
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            continue
        is_bfloat16 = isinstance(expected, np.ndarray) and expected.dtype.name == "bfloat16"
        rtol = max(case.rtol, BFLOAT16_RTOL) if is_bfloat16 else case.rtol
        assert_close(actual, expected, rtol, case.atol)


def test_in_scope(case, device):
    ow.configure(device=device)
    prepared = opweld.backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        check_outputs(case, prepared.run(inputs), outputs)


def test_on_opencl(opencl_case, gpu):
    test_in_scope(opencl_case, gpu)


def test_where_the_answer_is_lost_onnx_itself_agrees(backend):
    cases = list(filter(loses_its_answer, all_cases()))
    assert len(cases) == 12
    for case in cases:
        reference = ReferenceEvaluator(case.model)
        inputs = case.data_sets[0][0]
        outputs = reference.run(None, dict(zip(reference.input_names, inputs, strict=True)))
        check_outputs(case, opweld.backend.run_model(case.model, inputs), outputs)


def test_where_noise_is_expected_numpy_agrees_in_f64(backend):
    cases = list(filter(expects_noise, all_cases()))
    assert len(cases) == 2
    for case in cases:
        inputs = case.data_sets[0][0]
        exact = np.fft.ifft(inputs[0].astype("f8") @ [1, 1j], axis=1)
        outputs = [np.stack([exact.real, exact.imag], -1).astype("f4")]
        check_outputs(case, opweld.backend.run_model(case.model, inputs), outputs)


def test_with_constant_inputs_it_folds_away(folded_case):
    model = onnx.load_from_string(folded_case.model)
    inputs, outputs = folded_case.data_sets[0]
    for port, array in zip(model.graph.input, inputs, strict=True):
        model.graph.initializer.append(numpy_helper.from_array(array, port.name))
    del model.graph.input[:]
    folded = fold(model, growth_limit=1 << 30)
    if all(array.dtype != object for array in [*inputs, *outputs]):  # folding leaves strings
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


def test_out_of_scope_is_refused_and_passes_through_folding(evaluator, foreign_case):
    inputs, outputs = foreign_case.data_sets[0]
    with pytest.raises(ow.UnsupportedError):
        opweld.backend.run_model(foreign_case.model, inputs)
    folded = fold(foreign_case.model)
    if is_valid(foreign_case.model):
        onnx.checker.check_model(folded.model, full_check=True)
    try:
        results = opweld.backend.run_model(folded.model, inputs)
    except ow.UnsupportedError:
        return
    assert folded.report.operators["If"].after < folded.report.operators["If"].before
    check_outputs(foreign_case, results, outputs)  # what opweld lacks was in a branch not taken

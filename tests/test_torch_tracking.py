"""PyTorch sees every write, and nothing that it tracks is dropped or baked in without an error."""

import numpy as np
import pytest

import opweld as ow
from onnx_models import parse

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.full, pytest.mark.usefixtures("evaluator")]

MODEL = parse("g (float[2, 3] x) => (y) { y = Softmax(x) }").SerializeToString()
WRITES = {
    "copy_": lambda t: t.copy_(torch.ones(2, 3)),  # PyTorch's own, which the others must match
    "mut": lambda t: ow.assign(t, 1),
    "by_name": lambda t: ow.assign(source=np.ones(3), target=t),
    "view": lambda t: ow.assign(t.T[1:], 1),
    "detached": lambda t: ow.assign(t.detach(), 1),
    "out": lambda t: ow.relu(np.ones((2, 3), np.float32), out=t),
    "result": lambda t: ow.relu(t, y=t),
    "third_of_four": lambda t: ow.adam_step(*torch.ones(2, 2, 3), t, torch.ones(2, 3), 1, 0.1),
}


def saved_by_a_product():
    weight, saved = torch.ones(2, 3, requires_grad=True), torch.full((2, 3), 2.0)
    return weight, saved, (weight * saved).sum()


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_backward_pass_refuses_a_tensor_that_was_written(write):
    _, saved, loss = saved_by_a_product()
    write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_write_on_a_device_counts(gpu):
    test_a_backward_pass_refuses_a_tensor_that_was_written(WRITES["mut"])


def test_a_call_that_fails_halfway_counts():
    def write(saved):
        with pytest.raises(ow.SubscriptError):
            ow.scatter_add(saved, [0, 7], torch.ones(2, 3))

    test_a_backward_pass_refuses_a_tensor_that_was_written(write)


def test_reads_and_refused_calls_do_not_count():
    weight, saved, loss = saved_by_a_product()
    ow.assign(torch.empty(2, 3), saved)
    ow.explain(ow.assign, saved, 1)
    ow.load(MODEL).run({"x": saved})
    with pytest.raises(ow.ShapeError):
        ow.assign(saved, np.ones(5))
    loss.backward()
    assert (weight.grad == 2).all()


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_an_inference_tensor_is_written_only_in_inference_mode(write):
    _, saved, loss = saved_by_a_product()
    with torch.inference_mode():
        inferred = torch.zeros(2, 3)
        write(inferred), write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    torch.testing.assert_close(ow.relu(inferred), inferred.relu())
    with pytest.raises((RuntimeError, ow.ArgumentError), match="inference tensor"):
        write(inferred)


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x) + 1


def make_fx(function, x, **options):
    from torch.fx.experimental import proxy_tensor

    return proxy_tensor.make_fx(function, **options)(x)


TRANSFORMS = {
    "jit": lambda f, x: torch.jit.trace(f, x),
    "fx": lambda f, x: torch.fx.symbolic_trace(f),
    "make_fx": make_fx,
    "pre_dispatch": lambda f, x: make_fx(f, x, pre_dispatch=True),
    "export": lambda f, x: torch.export.export(f, (x,), strict=False).module(),
    "vmap": lambda f, x: lambda x: torch.vmap(f)(x[None])[0],
    "functionalize": lambda f, x: torch.func.functionalize(f),
}
SOFTMAXES = {
    "operator": ow.softmax,
    "write": lambda x: ow.assign(torch.empty_like(x), x).softmax(-1),
    "model": lambda x: ow.load(MODEL).run({"x": x})["y"],
    "owned": lambda x: torch.from_dlpack(ow.tensor(x)).softmax(-1),
}


@pytest.mark.parametrize("softmax", SOFTMAXES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_takes_operators_and_refuses_the_rest(transform, softmax):
    first, x = torch.randn(2, 2, 3)
    if softmax in ("operator", "write") and transform != "fx":
        transformed = TRANSFORMS[transform](Wrapper(SOFTMAXES[softmax]), first)
        torch.testing.assert_close(transformed(x), x.softmax(-1) + 1)
        return
    with pytest.raises(ow.ArgumentError, match=r"torch\.library\.custom_op"):
        TRANSFORMS[transform](Wrapper(SOFTMAXES[softmax]), first)(x)


def test_a_list_of_traced_numbers_is_refused():
    with pytest.raises(ow.ArgumentError, match="list with tensors"):
        torch.jit.trace(lambda x: x + ow.relu([x[0], x[1]])[0], torch.ones(2))


@pytest.fixture(scope="module")
def custom_softmax():
    @torch.library.custom_op("tests::softmax", mutates_args=())
    def softmax(x: torch.Tensor) -> torch.Tensor:
        return ow.softmax(x)

    softmax.register_fake(torch.empty_like)
    return softmax


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_the_advised_custom_operator_is_transformed(transform, custom_softmax):
    first, x = torch.randn(2, 2, 3)
    torch.testing.assert_close(transform(Wrapper(custom_softmax), first)(x), x.softmax(-1) + 1)


@pytest.mark.parametrize("softmax", SOFTMAXES.values(), ids=SOFTMAXES)
def test_torch_compile_runs_each_call(softmax):
    compiled = torch.compile(Wrapper(softmax), backend="aot_eager")
    for x in torch.randn(2, 2, 3):
        torch.testing.assert_close(compiled(x), x.softmax(-1) + 1)


def test_a_tangent_is_not_dropped():
    x = torch.randn(2, 3)
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x.clone(), torch.ones(2, 3))
        for call in (ow.softmax, WRITES["mut"]):
            with pytest.raises(ow.ArgumentError, match="has a tangent"):
                call(dual)
        torch.testing.assert_close(ow.softmax(dual.detach()), x.softmax(-1))


def test_modes_that_record_no_graph_do_no_harm():
    from torch.utils.flop_counter import FlopCounterMode

    x = torch.randn(2, 3)
    for mode in (torch.device("cpu"), FlopCounterMode(display=False)):
        with mode:
            torch.testing.assert_close(ow.softmax(x), x.softmax(-1))


@pytest.mark.parametrize("offset", [0, 1])
def test_a_tensor_without_memory_is_refused(offset):
    x = torch.zeros(9)[offset:]
    x.untyped_storage().resize_(0)
    with pytest.raises(ow.ArgumentError, match="no memory of its own"):
        ow.relu(x)
    assert torch.func.functionalize(lambda t: ow.relu(t[offset:]))(torch.ones(9)).all()
    assert ow.relu(torch.zeros(0, 3)).shape == (0, 3)

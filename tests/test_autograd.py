"""Operators as PyTorch operators: autograd, tracers and layouts, against PyTorch's own."""

import pickle

import numpy as np
import pytest

import child
import opweld as ow
from gradient_cases import STANDARD, WRITTEN, arguments_for
from manual import Reader, examples_of
from test_gradients import written

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = [pytest.mark.full, pytest.mark.usefixtures("evaluator")]

TEXT = """
op norm(x: f32[N, C], gain: f32[C], epsilon: f32 = 1e-5) -> (y: f32[N, C]) {
    scale[n] = rsqrt(mean(c: x[n, c] ** 2) + epsilon)
    y[n, c] = x[n, c] * scale[n] * gain[c]
}
op layer(x: f32[M, D], w: f32[F, D]) -> (y: f32[M, F], best: i64[M]) {
    z[m, f] = sum(d: x[m, d] * w[f, d])
    y[m, f] = tanh(z[m, f])
    best[m] = argmax(f: z[m, f])
}
op pairs(x: f32[N], step: size) -> (y: f32[(N - 1) / step]) { y[i] = x[i * step] * x[i * step + 1] }
op bits(x: f32[N]) -> (y: f32[N]) { y[i] = bitcast(bitcast(x[i], i32) + 1, f32) }
"""
ops = ow.compile(TEXT)


def tensors_for(shapes, rng):
    return [
        torch.from_numpy(item).requires_grad_(item.dtype.kind == "f")
        if hasattr(item, "dtype")
        else item
        for item in arguments_for(shapes, rng)
    ]


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def assert_same_gradients(ours, theirs, *inputs, **tolerances):
    actual, expected = ours(*inputs), theirs(*inputs)
    torch.testing.assert_close(actual, expected, **tolerances)
    seed = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(output, inputs, seed) for output in (actual, expected)), **tolerances
    )


def rms(x, gain):
    return F.rms_norm(x, x.shape[-1:], gain, 1e-5)


# ---- Autograd ----


def on_copies(op, mutable):
    return lambda *values: op(*(v.clone() if i in mutable else v for i, v in enumerate(values)))


@pytest.mark.parametrize("name", STANDARD)
def test_gradcheck_of_a_standard_operator(rng, name):
    shapes, mutable = STANDARD[name]
    op, inputs = on_copies(getattr(ow, name), mutable), tensors_for(shapes, rng)
    assert torch.autograd.gradcheck(op, inputs)
    assert torch.autograd.gradgradcheck(op, inputs, fast_mode=True)


def test_gradcheck_of_the_other_standard_operators(rng):
    value, w, g, m = tensors_for([(), (4,), (4,), (4,)], rng)
    v, rate = (
        torch.rand(4, dtype=torch.float64).requires_grad_(),
        value.detach().abs().requires_grad_(),
    )
    check = torch.autograd.gradcheck
    assert check(lambda *pair: ow.one_hot(torch.tensor([2, 0]), 3, *pair), (value, rate))
    assert check(lambda value: ow.constant_of_shape([2, 3], value), (value,))
    assert check(
        lambda w, g, m, v, r: ow.adam_step(w * 1, g, m * 1, v * 1, 3, r), (w, g, m, v, rate)
    )
    w, g, rate = leaves(4, 4, ())
    assert_same_gradients(
        lambda w, g, r: ow.sgd_step(w * 1, g, r), lambda w, g, r: w - r * g, w, g, rate
    )


@pytest.mark.parametrize("name", WRITTEN)
def test_gradcheck_as_first_written(rng, name):
    inputs = tensors_for(WRITTEN[name], rng)
    is_large = sum(item.numel() for item in inputs if torch.is_tensor(item)) > 400
    assert torch.autograd.gradcheck(written(name), inputs, fast_mode=is_large)


def formula(value):
    return ow.compile(f"op f(x: f32[N], z: f32[N]) -> (y: f32[N]) {{ y[i] = {value} }}").f


KINKS = {
    "max(x[i], z[i])": torch.maximum,
    "min(x[i], z[i])": torch.minimum,
    "abs(x[i]) + z[i]": lambda x, z: x.abs() + z,
    "clamp(x[i], z[i], 3)": lambda x, z: x.clamp(z, torch.tensor(3.0)),
    "max(k: x[k]) * min(k: z[k])": lambda x, z: (x.amax() * z.amin()).expand(7),
    "prod(k: x[k]) + prod(k: z[k])": lambda x, z: (x.prod() + z.prod()).expand(7),
    "pow(abs(x[i]), abs(z[i]))": lambda x, z: x.abs() ** z.abs(),
    "atan2(x[i], z[i] + 1)": lambda x, z: torch.atan2(x, z + 1),
    "fmod(x[i], z[i] + 4)": lambda x, z: torch.fmod(x, z + 4),
    "round(x[i]) * floor(z[i]) + x[i]": lambda x, z: x.round() * z.floor() + x,
    "relu(x[i]) + leaky_relu(z[i])": lambda x, z: x.relu() + F.leaky_relu(z),
    "elu(x[i], 0.5) + softplus(z[i])": lambda x, z: F.elu(x, 0.5) + F.softplus(z),
    "hard_swish(x[i]) + z[i]": lambda x, z: F.hardswish(x) + z,
}


@pytest.mark.parametrize("value", KINKS)
def test_kinks_and_ties_are_as_in_pytorch(value):
    x = torch.tensor([0, 3, 3, -3, 1, 2, -1.0], requires_grad=True)
    z = torch.tensor([0, 3, 1, -3, -3, 0, 2.0], requires_grad=True)
    assert_same_gradients(formula(value), KINKS[value], x, z)


def test_ties_in_a_pool_are_as_in_pytorch():
    x = torch.randint(0, 2, (2, 3, 9, 8)).float().requires_grad_()
    assert_same_gradients(
        lambda x: ow.max_pool2d(x, 3, 2, 1), lambda x: F.max_pool2d(x, 3, 2, 1), x
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_floats(dtype):
    inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in [(300, 8), 8]]
    assert_same_gradients(ow.rms_norm, lambda x, g: rms(x.float(), g.float()).to(dtype), *inputs)


def test_a_long_sum_is_saved_and_a_second_gradient_does_not_trust_it():
    x, w = (0.1 * item for item in leaves((5, 256), (9, 256)))
    y, best = ops.layer(x, w)
    assert y.grad_fn.saved_tensors[-1].shape == (45,) and not best.requires_grad
    assert_same_gradients(lambda x, w: ops.layer(x, w)[0], lambda x, w: (x @ w.T).tanh(), x, w)

    def penalty(function):
        return lambda x, w: torch.autograd.grad(function(x, w).sum(), x, create_graph=True)[0]

    assert_same_gradients(
        penalty(lambda x, w: ops.layer(x, w)[0]), penalty(lambda x, w: (x @ w.T).tanh()), x, w
    )


def test_modes_without_gradients():
    x, gain = leaves((3, 4), 4)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            y = ops.norm(x, gain)
        assert not y.requires_grad
        torch.testing.assert_close(y, rms(x, gain))


def test_training_with_optimisers():
    x, target = torch.randn(2, 16, 4)
    ours, theirs, by_hand = (torch.nn.Parameter(torch.ones(4)) for _ in range(3))
    optimiser = torch.optim.SGD([ours, theirs], lr=0.1)
    for _ in range(5):
        optimiser.zero_grad()
        by_hand.grad = None
        for y in (ops.norm(x, ours), rms(x, theirs), ops.norm(x, by_hand)):
            F.mse_loss(y, target).backward()
        optimiser.step()
        with torch.no_grad():
            ow.sgd_step(by_hand, by_hand.grad, 0.1)
    torch.testing.assert_close((ours, by_hand), (theirs, theirs))


def test_writes_follow_the_rules_of_copy():
    x, source = leaves((2, 3), 3)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        ow.assign(x, source)
    assert_same_gradients(
        lambda x, s: ow.assign((t := x * 2)[0], s) + t,
        lambda x, s: (t := x * 2)[0].copy_(s) + t,
        x,
        source,
    )
    assert_same_gradients(
        lambda x: ow.softmax(x, out=torch.empty(2, 3)), lambda x: x.softmax(-1), x
    )


def test_other_arguments_beside_a_tracked_one():
    (x,) = leaves((2, 3))
    gain = torch.rand(3)
    for given in (gain.numpy(), gain.tolist()):
        assert_same_gradients(lambda x, g=given: ops.norm(gain=g, x=x), lambda x: rms(x, gain), x)
    with pytest.raises(ow.ArgumentError, match="gain is missing"):
        ops.norm(x)
    with pytest.raises(ow.ShapeError, match="must be 3"):
        ops.norm(x, torch.ones(4))


def test_a_backward_pass_refuses_what_has_no_gradient():
    y = ops.bits(*leaves(3))
    with pytest.raises(ow.DTypeError, match="bitcast cannot be differentiated"):
        y.sum().backward()


def test_function_transforms():
    x, gain = torch.randn(2, 3, 4), torch.randn(4)
    per_sample = [
        torch.vmap(torch.func.grad(lambda gain, x, f=f: f(x, gain).sin().sum()), (None, 0))(gain, x)
        for f in (ops.norm, rms)
    ]
    torch.testing.assert_close(*per_sample)


# ---- Layouts ----


@pytest.mark.parametrize("tracks", [False, True])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_result_keeps_channels_last(device, tracks):
    x = torch.randn(2, 3, 8, 6, device=device).to(memory_format=torch.channels_last)
    for ours, theirs in [
        (ow.relu, F.relu),
        (lambda x: ow.max_pool2d(x, 2, 2), lambda x: F.max_pool2d(x, 2)),
    ]:
        y, expected = ours(x.requires_grad_(tracks)), theirs(x)
        assert y.stride() == expected.stride()
        torch.testing.assert_close(y, expected)
    assert ow.relu(x.contiguous()).is_contiguous() and ow.relu(x.transpose(2, 3)).is_contiguous()


# ---- Tracers ----


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(4))

    def forward(self, x):
        y = ow.softmax(ops.norm(x, self.gain, epsilon=0.1), 0)
        ow.assign(y[0], 2)
        return ops.pairs(y.flatten(), 3) * ow.constant_of_shape([x.shape[0]], x.sum()).sum()


@pytest.mark.parametrize("name", STANDARD)
def test_opcheck(rng, name):
    from opweld._autograd import by_name, split_call

    op = getattr(ow, name)
    call, tensors = split_call(op, by_name(op, tensors_for(STANDARD[name][0], rng), {}))
    torch.library.opcheck(torch.ops.opweld.call.default, (tensors, *call.encode()))


def test_meta_tensors():
    x, w = (torch.empty(shape, device="meta", requires_grad=True) for shape in [(5, 3), (7, 3)])
    y, best = ops.layer(x, w)
    assert (y.shape, best.shape, best.dtype, y.device.type) == ((5, 7), (5,), torch.int64, "meta")
    assert torch.autograd.grad(y.sum(), w)[0].shape == (7, 3)
    with pytest.raises(ow.ShapeError, match="must be 3"):
        ops.layer(x, w.T)


@pytest.mark.parametrize("compiler", ["eager", "aot_eager", "inductor"])
def test_one_graph_serves_all_sizes(compiler):
    torch.compiler.reset()
    net = Net()
    compiled = torch.compile(net, fullgraph=True, dynamic=True, backend=compiler)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (5, 9):
            assert_same_gradients(compiled, net, *leaves((rows, 4)))


def test_a_compiled_function_tells_operators_apart():
    compiled = torch.compile(lambda op, x: op(x), fullgraph=True, backend="aot_eager")
    x = torch.randn(5)
    for op in (
        ow.relu,
        ow.silu,
        ow.compile("op silu(x: f32[N]) -> (y: f32[N]) { y[i] = -x[i] }").silu,
    ):
        torch.testing.assert_close(compiled(op, x), op(x))


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict, tmp_path):
    net, x = Net(), torch.randn(9, 4)
    rows = {0: torch.export.Dim("rows", min=2, max=1000)}
    exported = torch.export.export(net, (torch.randn(5, 4),), dynamic_shapes=(rows,), strict=strict)
    torch.testing.assert_close(exported.module()(x), net(x))
    torch.export.save(exported, tmp_path / "net.pt2")
    (tmp_path / "case").write_bytes(pickle.dumps((x, net(x).detach())))
    child.run(f"""
        import pickle, torch
        ow.register_with_torch()
        x, expected = pickle.load(open({str(tmp_path / "case")!r}, "rb"))
        net = torch.export.load({str(tmp_path / "net.pt2")!r}).module()
        torch.testing.assert_close(net(x), expected)
    """)


def test_a_first_call_may_be_a_compiled_one():
    child.run("""
        assert "torch" not in sys.modules
        import torch
        x = torch.randn(3, requires_grad=True)
        y = torch.compile(lambda x: ow.silu(x), fullgraph=True, backend="aot_eager")(x)
        torch.testing.assert_close(y, torch.nn.functional.silu(x))
    """)


def test_onnx_export(tmp_path):
    pytest.importorskip("onnxscript")
    net, x, path = Net().eval(), torch.randn(9, 4), tmp_path / "net.onnx"
    torch.onnx.export(net, (torch.randn(5, 4),), path, dynamic_shapes={"x": {0: "rows"}})
    (y,) = ow.load(path, operators=ops).run({"x": x}).values()
    torch.testing.assert_close(y, net(x))
    with pytest.raises(ow.UnsupportedError, match="(?s)norm.*pairs"):
        ow.load(path)


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = "docs/gradients.md"
    (example,) = (each for each in examples_of(page) if "import torch" in each.text)
    Reader(page).run(example)


# ---- What training loops do ----

MORE = ow.compile("""
op two(x: f32[N]) -> (a: f32[N], b: f32[N]) { a[i] = 2 * x[i]; b[i] = sqrt(x[i]) }
op centre(x: f32[N, C], running: mut f32[C]) -> (y: f32[N, C]) {
    m[c] = mean(n: x[n, c])
    running[c] += 0.5 * (detach(m[c]) - running[c])
    y[n, c] = x[n, c] - m[c]
}
""")


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: torch.compile(f, backend="aot_eager")])
def test_an_unused_result_does_not_count(wrap):
    x = torch.tensor([0, -1, 4.0], requires_grad=True)
    wrap(lambda x: MORE.two(x)[0].sum())(x).backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_running_statistics_join_no_graph():
    x, running = torch.ones(3, 2, requires_grad=True), torch.zeros(2)
    for _ in range(2):
        MORE.centre(x, running).square().sum().backward()
    assert running.tolist() == [0.75, 0.75] and not running.requires_grad


def test_a_numpy_argument_may_change_after_the_call():
    (x,), gain = leaves((2, 3)), np.ones(3, np.float32)
    y = ops.norm(x, gain)
    gain[:] = 0
    torch.testing.assert_close(
        *(torch.autograd.grad(z[0, 0], x) for z in (y, rms(x, torch.ones(3))))
    )


@pytest.mark.parametrize(
    "use",
    [
        lambda y, _: torch.complex(y * 0, y).conj().exp().real,
        lambda y, _: y.sgn(),
        lambda y, is_sparse: F.embedding(torch.tensor([0, 2]), y, sparse=is_sparse),
    ],
)
def test_unusual_seeds(use):
    assert_same_gradients(
        lambda x: use(ow.silu(x), True), lambda x: use(F.silu(x), False), *leaves((3, 4))
    )


@pytest.mark.parametrize("tracks", [False, True])
def test_autocast(tracks):
    x, w, gain = leaves((2, 4), (4, 4), 4)
    with torch.autocast("cpu"), torch.set_grad_enabled(tracks):
        half = F.linear(x, w)
        y, kept = ow.rms_norm(half, gain), ow.silu(half)
    assert (kept.dtype, y.requires_grad) == (torch.bfloat16, tracks)
    torch.testing.assert_close(y, rms(half.float(), gain))


def test_more_gradients_than_one_call_can_give():
    names = [f"p{i}" for i in range(20)]
    parameters, terms = (", ".join(f"{name}: f32[N]" for name in names), "[i] * ".join(names))
    op = ow.compile(f"op f({parameters}) -> (y: f32[N]) {{ y[i] = {terms}[i] }}").f
    assert_same_gradients(op, lambda *factors: torch.stack(factors).prod(0), *leaves(*[3] * 20))


def test_an_empty_batch():
    assert torch.vmap(ow.softmax)(torch.ones(0, 3)).shape == (0, 3)

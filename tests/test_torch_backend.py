"""`torch.compile(backend="opweld")` agrees with eager PyTorch, in its results and their gradients.

Most cases run on the evaluator, and many share a graph, as tracing takes most of the time.
"""

import copy
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

import manual
import opweld as ow

pytestmark = pytest.mark.full
torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def back_end():
    from opweld import torch_backend

    torch._dynamo.reset()
    torch.manual_seed(0)
    return torch_backend


def compiled(function, strict=True, **settings):
    from opweld.torch_backend import compile_graph

    options = {"strict": strict} | settings.pop("options", {})
    return torch.compile(function, backend=compile_graph, options=options, **settings)


def assert_same(found, expected, **limits):
    limits = limits or {"rtol": 1e-4, "atol": 1e-4}
    torch.testing.assert_close(found, expected, equal_nan=True, **limits)
    for ours, theirs in zip(*map(torch.utils._pytree.tree_leaves, (found, expected)), strict=True):
        if isinstance(theirs, torch.Tensor):
            assert long_strides(ours) == long_strides(theirs)


def long_strides(x):
    return [stride for stride, extent in zip(x.stride(), x.shape, strict=True) if extent > 1]


def check_cases(cases, *inputs, **settings):
    """Each case gets its own copies of the inputs, so that a wrong gradient names its case."""

    def apply(copies):
        return {name: case(*copies[name]) for name, case in cases.items()}

    outcomes = []
    for function in compiled(apply, fullgraph=True, **settings), apply:
        copies = {name: [copy.deepcopy(x) for x in inputs] for name in cases}
        results = function(copies)
        leaves = [y for y in torch.utils._pytree.tree_leaves(results) if y.requires_grad]
        torch.manual_seed(1)
        torch.autograd.backward(leaves, [torch.randn(y.shape, dtype=y.dtype) for y in leaves])
        outcomes.append((results, {name: [x.grad for x in copies[name]] for name in cases}))
    for found, expected in zip(*outcomes, strict=True):
        torch.testing.assert_close(found, expected, equal_nan=True, rtol=1e-4, atol=1e-4)


def variable(*shape, **settings):
    return torch.randn(shape, requires_grad=True, **settings)


# ---- Rules ----

FUNCTIONS = """abs acos asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1
    floor log log10 log1p log2 neg reciprocal round rsqrt sigmoid sign sin sinh sqrt
    square tan tanh trunc""".split()
ACTIVATIONS = """relu relu6 gelu silu mish elu selu leaky_relu hardswish hardsigmoid softplus
    logsigmoid""".split()
ELEMENTWISE = {
    **{name: lambda x, y, name=name: getattr(torch, name)(x.sigmoid()) for name in FUNCTIONS},
    **{name: lambda x, y, name=name: getattr(F, name)(4 * x) for name in ACTIVATIONS},
    "gelu_tanh": lambda x, y: F.gelu(3 * x, approximate="tanh"),
    "arithmetic": lambda x, y: torch.sub(x, y, alpha=3) * (2 - y) / (y.abs() + 1),
    "powers": lambda x, y: x**3 + 2**y + x.abs() ** y + x.abs() ** -0.5,
    "rounding": lambda x, y: (x.detach() // y.detach(), x % y, x.fmod(y), x.round(), x.trunc()),
    "limits": lambda x, y: x.clamp(-0.5, 0.5) + x.maximum(y) + x.clamp(min=y),
    "choices": lambda x, y: torch.where(x > y, x, 2.0).masked_fill(y < 0, -1),
    "atan2": torch.atan2,
    "lerp": lambda x, y: x.lerp(y, 0.3),
    "double": lambda x, y: x.double() * 0.1 + y,
}

EXACT = {
    "division": lambda i, j: (i // j, i % j, i.fmod(j), i.div(j, rounding_mode="trunc"), i / j),
    "bits": lambda i, j: (i & j, i | 3, i ^ j, ~i),
    "logic": lambda i, j: ((i > 0) & (j > 0), (i > 0) + (j > 0), ~(i == j), i.logical_xor(j)),
    "mixed": lambda i, j: (i > 0.5, i.to(torch.uint8) + 200, i * 0.5, (i > 0) == (j > 0), i**2),
    "counts": lambda i, j: ((i > 0).sum(), (i > 0).any(0), (i > -9).all(), (i > 0).cumsum(1)),
    "positions": lambda i, j: (i.argmax(), i.argmin(1), i.max(0), i.sort(stable=True, dim=1)),
    "fills": lambda i, j: (torch.arange(2, 11, 3), i.new_full((2,), 7), torch.eye(3)),
    "fractions": lambda i, j: (torch.arange(0, 1, 0.1), torch.tensor([1.5, 2]) * i[0, :2]),
    "one_hot": lambda i, j: F.one_hot(j.abs(), 5),
    "specials": lambda i, j: ((i / 0).isnan(), (i / 0).isinf(), (i / 0).nan_to_num()),
}


def written(x, index):
    y = x.clone()
    y[:, 1:3] = x[:, :2] * 2
    y[1] += 1
    y[..., ::2] = 5
    y[x > 1] = 0
    return y


MOVEMENT = {
    "views": lambda x, i: x.transpose(0, 2)[1:, ::2, -1].unsqueeze(0).expand(2, -1, -1) * 2,
    "reshape": lambda x, i: x.permute(1, 0, 2).reshape(4, -1) + 1,
    "cat": lambda x, i: torch.cat([x, torch.empty(0), x[:, :1] * 2], 1),
    "split": lambda x, i: [part * 2 for part in (*x.split([1, 3], 1), *x.unbind(0))],
    "stack": lambda x, i: torch.stack([x, -x], 2).flip(1, 3).roll(1, 0).repeat(1, 2, 1, 1),
    "pads": lambda x, i: [F.pad(x, (1, -2, 0, 1), value=3), F.pad(x, (2, 1), "reflect")],
    "triangles": lambda x, i: x.tril(1) + 2 * x.triu(-1),
    "selected": lambda x, i: (x[0] * x[2] + x[-2], x[:, 0] - x[:, 1] * x[:, 0]),
    "all_selected": lambda x, i: x[2] * x[0] + x[-2].sin(),
    "unfold": lambda x, i: x.unfold(1, 2, 1) * 2,
    "written": written,
    "embedding": lambda x, i: F.embedding(i, x[0], padding_idx=1),
    "index_select": lambda x, i: x.index_select(2, i[0]),
    "gather": lambda x, i: x[0].gather(1, i),
    "scatter": lambda x, i: x[0].scatter_add(1, i, x[1, :2, :3]).scatter(0, i[:, :1], 2.0),
    "index": lambda x, i: (x[:, i - 2], x[:, i, i[0]], x[i[0] % 3, :, i]),
    "index_put": lambda x, i: x.index_put((i[0] % 3, i[1]), x[0, 0], accumulate=True),
    "index_add": lambda x, i: x.index_add(1, i[0], x[:, :3]),
}

REDUCTIONS = {
    "sums": lambda x, t: (x.sum(), x.sum((0, 2), keepdim=True), x.mean(-1), x.cumsum(1)),
    "extremes": lambda x, t: (x.amax(1), x.min(), x.max(2, keepdim=True), x.topk(2, 1)),
    "spread": lambda x, t: (x.var(1), x.std(), torch.var_mean(x, (1, 2), correction=0)),
    "norms": lambda x, t: (x.norm(), F.normalize(x), x.norm(1, 2), x.logsumexp(1)),
    "softmaxes": lambda x, t: (x.softmax(1), x.log_softmax(-1)),
    "cross_entropy": lambda x, t: F.cross_entropy(x[..., 0], t[:, 0], label_smoothing=0.1),
    "ignored": lambda x, t: F.cross_entropy(x, t, ignore_index=1, reduction="none"),
    "weighted": lambda x, t: F.nll_loss(x, t, torch.arange(1.0, 5), ignore_index=2),
    "one_sample": lambda x, t: F.cross_entropy(x[0, 0], t[0, 0], reduction="sum"),
    "losses": lambda x, t: (
        F.mse_loss(x[0], x[1]) + F.binary_cross_entropy_with_logits(x[0], x[1].sigmoid())
    ),
    "layer_norm": lambda x, t: F.layer_norm(x, (4, 5), x[0], x[1]) + F.layer_norm(x, (5,)),
    "layer_norm_f64": lambda x, t: F.layer_norm(x.double(), (5,)),
    "rms_norm": lambda x, t: F.rms_norm(x, (5,), x[0, 0]),
    "group_norm": lambda x, t: F.group_norm(x, 2, x[0, :, 0], x[1, :, 1]),
    "instance_norm": lambda x, t: F.instance_norm(x),
    "batch_norm": lambda x, t: F.batch_norm(x, None, None, x[0, :, 0], x[1, :, 1], True),
    "frozen_norm": lambda x, t: F.batch_norm(x, torch.ones(4), torch.ones(4) * 3, x[0, :, 0]),
}


def attention(q, k, **settings):
    return F.scaled_dot_product_attention(q, k, k.flip(2), enable_gqa=True, **settings)


def hiding_a_row(q):
    return (torch.arange(5)[:, None] * torch.arange(6)) % 3 > 0


PRODUCTS = {
    "matmul": lambda q, k: (q[:, :2] @ k.mT, q[0, 0] @ k[0, 0, 0], q[0, 0, 0] @ k[0, 0, 0]),
    "linear": lambda q, k: F.linear(q, k[0, 0], k[1, 0, :, 0]),
    "addmm": lambda q, k: torch.addmm(k[0, 0, :, 0], q[0, 0], k[0, 1].T, beta=2, alpha=3),
    "einsum": lambda q, k: torch.einsum("bhid,bgjd->hgij", q, k),
    "attention": lambda q, k: attention(q[:, :2], k),
    "causal": lambda q, k: attention(q, k, is_causal=True, scale=0.3),
    "masked": lambda q, k: attention(q, k, attn_mask=hiding_a_row(q)),
    "learnt_mask": lambda q, k: attention(q, k, attn_mask=k[0, 0, :5, :6]),
}

WINDOWS = {
    "convolution": lambda x, w: F.conv2d(x, w, w[:, 0, 0, 0], padding=1),
    "strided": lambda x, w: F.conv2d(x, w, stride=(2, 3), padding=(0, 2), dilation=(2, 1)),
    "grouped": lambda x, w: F.conv2d(x, w[:, :2], groups=2, dilation=2),
    "depthwise": lambda x, w: F.conv2d(x, w[:, :1], stride=2, padding=1, groups=4),
    "wide_pads": lambda x, w: F.conv2d(x, w[..., :1, :1], padding=1),
    "1d": lambda x, w: F.conv1d(x[:, :, 0], w[:, :, 0], stride=2),
    "3d": lambda x, w: F.conv3d(x[:, None], w[:, None], padding=1),
    "transposed": lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, (1, 0), groups=2),
    "max_pool": lambda x, w: F.max_pool2d(x.relu(), 3, 2, 1, return_indices=True),
    "ceil_pool": lambda x, w: F.max_pool2d(x[0], 2, (3, 2), 1, (1, 2), ceil_mode=True),
    "avg_pool": lambda x, w: (F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1, True)),
    "bare_pool": lambda x, w: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "pools_1d": lambda x, w: (F.max_pool1d(x[0], 2), F.avg_pool1d(x[0], 3, 1)),
    "adaptive": lambda x, w: (F.adaptive_avg_pool2d(x, (3, 11)), F.adaptive_avg_pool2d(x, 1)),
    "nearest": lambda x, w: F.interpolate(x, scale_factor=2),
    "bilinear": lambda x, w: F.interpolate(x, (5, 9), mode="bilinear"),
}

FAMILIES = {
    "elementwise": (ELEMENTWISE, lambda: (variable(3, 5), variable(5))),
    "exact": (EXACT, lambda: (torch.randint(-4, 5, (3, 4)), torch.tensor([-3, 2, 4, -1]))),
    "movement": (MOVEMENT, lambda: (variable(3, 4, 5), torch.tensor([[1, 3, 1], [0, 2, 3]]))),
    "reductions": (REDUCTIONS, lambda: (variable(3, 4, 5), torch.randint(4, (3, 5)))),
    "products": (PRODUCTS, lambda: (variable(2, 4, 5, 8), variable(2, 2, 6, 8))),
    "windows": (WINDOWS, lambda: (variable(2, 4, 7, 8), variable(4, 4, 3, 2))),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_rules(family, evaluator):
    cases, make_inputs = FAMILIES[family]
    check_cases(cases, *make_inputs())


def test_weights_of_free_size(evaluator):
    def block(x, w):
        y = F.group_norm(F.conv2d(x, w, padding=1), 2)
        return torch.cat([F.interpolate(F.avg_pool2d(y, 2), y.shape[2:]), y], 1)

    check_cases({"block": block}, variable(2, 4, 9, 10), variable(6, 4, 3, 3), dynamic=True)


@pytest.mark.parametrize("family", ["products", "windows"])
def test_rules_compiled_for_inference(family):
    cases, make_inputs = FAMILIES[family]
    check_cases(cases, *(x.detach() for x in make_inputs()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_floats_round_once(dtype, evaluator):
    def function(x, w):
        return F.layer_norm(F.gelu(x @ w) * 0.1, (8,)), x > 0.1

    x, w = torch.randn(4, 8, dtype=dtype), torch.randn(8, 8, dtype=dtype)
    x[0, 0] = 0.1
    y, is_above = compiled(function)(x, w)
    torch.testing.assert_close(y, function(x.float(), w.float())[0].to(dtype))
    assert torch.equal(is_above, x > 0.1)


# ---- Whole models ----


def plans_of(back_end, count):
    return [(graph.kind, len(graph.plans)) for graph in back_end.graphs()[-count:]]


def train_both(module, batches, **settings):
    """Compares losses, parameters and buffers after each step."""
    twin = copy.deepcopy(module)
    runs = [(compiled(module, fullgraph=True, **settings), module), (twin, twin)]
    for batch in batches:
        outcomes = []
        for function, own in runs:
            own.zero_grad()
            loss = function(*batch).square().mean()
            loss.backward()
            torch.optim.SGD(own.parameters(), 0.01).step()
            outcomes.append((loss, [p.grad for p in own.parameters()], own.state_dict()))
        assert_same(*outcomes)


def test_training_a_transformer_at_any_size(back_end):
    from bench.torch_models import Decoder

    batches = [torch.randint(50, (2, *size)) for size in ((3, 9), (2, 20), (5, 33))]
    batches = [[part.clone() for part in batch] for batch in batches]
    with torch._dynamo.config.patch(error_on_recompile=True):
        train_both(Decoder(50, 32, 1, 2), batches, dynamic=True)
    assert plans_of(back_end, 2) == [("forward", 1), ("backward", 1)]


@pytest.mark.parametrize("dynamic", [False, True])
def test_training_a_convolutional_network(back_end, dynamic):
    from bench.torch_models import Residual, normed

    layers = *normed(3, 16, 3, 1), nn.ReLU(), nn.MaxPool2d(2), Residual(16, 32, 2)
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 5))
    sizes = [(4, 3, 18, 22), (5, 3, 23, 17) if dynamic else (4, 3, 18, 22)]
    train_both(module, [[torch.randn(size)] for size in sizes], dynamic=dynamic)
    assert plans_of(back_end, 2) == [("forward", 1), ("backward", 1)]


@pytest.mark.parametrize("name", ["minilm, 1 x 128", "resnet18, 1 image"])
def test_the_benchmarks_are_one_plan(back_end, name):
    pytest.importorskip("transformers")
    from bench.torch_models import CASES, make_step

    found = make_step(CASES[name], lambda module: compiled(module, fullgraph=True))()
    expected = make_step(CASES[name], lambda module: module)()
    assert (found[0] - expected[0]).norm() < 1e-5 * expected[0].norm()
    assert plans_of(back_end, 1) == [("inference", 1)]


@torch.no_grad()
def test_fused_transformer_layers(evaluator):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) > torch.tensor([[2], [4]])

    def function(x):
        ahead = torch.ones(5, 5, dtype=torch.bool).triu(1)
        attended = layer.self_attn(x, x, x, key_padding_mask=padding)
        return layer(x), layer(x, ahead), layer(x, None, padding), attended

    torch.testing.assert_close(compiled(function)(x), function(x))


OWN = """
op norm<T: float>(x: T[A..., C], gain: T[C], epsilon: T = 1e-6, power: T = 1) -> (y: T[A..., C]) {
    scale[a...] = rsqrt(mean(c: x[a..., c] ** 2) + epsilon)
    y[a..., c] = x[a..., c] * scale[a...] * gain[c] * power
}
op ramp<T: float = f32>(start: i64[1], n: size) -> (y: T[n]) { y[i] = T(start[0] + i) }
op decay(total: mut f32[N], x: f32[N]) { total[i] = total[i] / 2 + x[i] }
"""


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.float64, False)])
def test_own_operators_join_the_plan(back_end, dtype, dynamic):
    ops = ow.compile(OWN)

    def function(x, gain):
        y = ow.softmax(ops.norm(x.sin(), gain, power=0.3), axis=0)
        return (y * ops.ramp(torch.arange(1), x.shape[1], dtype=dtype)) @ x.T

    def reference(x, gain):
        y = (F.rms_norm(x.sin(), gain.shape, gain, 1e-6) * 0.3).softmax(0)
        return (y * torch.arange(x.shape[1])) @ x.T

    inputs = variable(5, 9, dtype=dtype), variable(9, dtype=dtype)
    results = [f(*inputs) for f in (compiled(function, fullgraph=True, dynamic=dynamic), reference)]
    limits = dict.fromkeys(("rtol", "atol"), 1e-4 if dtype == torch.float32 else 1e-12)
    assert_same(*((y, torch.autograd.grad(y.sum(), inputs)) for y in results), **limits)
    assert plans_of(back_end, 2) == [("forward", 1), ("backward", 1)]


def test_an_own_operator_that_writes(evaluator):
    ops, total = ow.compile(OWN), torch.full((3,), 4.0)
    compiled(lambda total, x: ops.decay(total, x * 2), fullgraph=True)(total, torch.arange(3.0))
    assert total.tolist() == [2, 4, 6]


def test_checkpointing(evaluator):
    def function(x):
        return torch.utils.checkpoint.checkpoint(lambda x: (x @ x.T).sin(), x, use_reentrant=False)

    check_cases({"checkpoint": function}, variable(3, 4))


# ---- What PyTorch expects of a compiled function ----


@torch.no_grad()
def test_weights_may_change_in_any_way(evaluator):
    module, x = nn.Linear(8, 8), torch.randn(4, 8)
    fast = compiled(module)
    fast(x)
    module.weight.data.mul_(2)
    assert_same(fast(x), module(x))
    module.load_state_dict(nn.Linear(8, 8).state_dict())
    assert_same(fast(x), module(x))


def test_layouts_and_aliases(evaluator):
    def function(x, image, strided):
        y = x.T * 2
        x.add_(1)
        return y, y[1:], x[0], x.clone(), image.relu(), strided + 1, x.sum(), x[:0] * 2

    def inputs():
        torch.manual_seed(0)
        image = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
        return torch.randn(3, 4), image, torch.randn(6, 6)[1::2, ::3]

    ours, theirs = inputs(), inputs()
    found = compiled(function)(*ours)
    assert_same((found, ours), (function(*theirs), theirs))
    memory = [tensor.untyped_storage().data_ptr() for tensor in (*found[:4], ours[0])]
    assert memory[0] == memory[1] and memory[2] == memory[4] != memory[3]


def test_a_result_may_be_changed_in_place(evaluator):
    x = variable(3, 4)
    compiled(lambda x: x.T + 1)(x).mul_(3).sum().backward()
    assert torch.equal(x.grad, torch.full((3, 4), 3.0))


def test_free_numbers(evaluator):
    def function(x, count, factor):
        return x[:count] * factor + count, torch.arange(count) - x.shape[0] // 2

    fast = compiled(function, dynamic=True)
    for arguments in (torch.randn(7), 3, 0.5), (torch.randn(9), 5, -1.5):
        assert_same(fast(*arguments), function(*arguments))


def test_dropout_follows_the_seed_and_keeps_its_mask():
    fast = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25), torch.randn_like(x)))
    x = torch.ones(100, 200, requires_grad=True)
    torch.manual_seed(3)
    first, other, noise = fast(x)
    assert not torch.equal(first, other) and not torch.equal(first, fast(x)[0])
    torch.manual_seed(3)
    assert torch.equal(first, fast(x)[0])
    first.sum().backward()
    assert torch.equal(x.grad, first) and first.max() == 4 / 3
    assert abs((first == 0).float().mean() - 0.25) < 0.02 and abs(noise.std() - 1) < 0.02


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: F.cross_entropy(x, i),
        lambda x, i: x.gather(1, i[:, None]),
        lambda x, i: x.scatter(1, i[:, None], 1.0),
    ],
)
def test_an_index_out_of_range_raises(function):
    fast, x = compiled(function), torch.randn(3, 3)
    for index in 3, -1:
        with pytest.raises(IndexError, match=f"subscript {index} is outside"):
            fast(x, torch.tensor([0, index, 1]))


def with_gaps_in_support(x):
    y = torch.lgamma(x.exp()) + x.sin()
    return y * 2, torch.fft.fft(x).real


def test_what_is_left_to_pytorch(back_end, evaluator):
    x = torch.randn(4, 4)
    assert_same(compiled(with_gaps_in_support, strict=False)(x), with_gaps_in_support(x))
    graph = back_end.graphs()[-1]
    (left,) = (left for left in graph.left if left.operator == "aten.lgamma.default")
    line = with_gaps_in_support.__code__.co_firstlineno + 1
    assert left.reason == "it has no rule" and left.source == f"{__file__}:{line}"
    assert left in back_end.left_to_pytorch() and len(graph.plans) == 2
    with pytest.raises(Exception, match="would leave to PyTorch: .*aten.lgamma.default"):
        compiled(with_gaps_in_support)(x)


def test_sizes_that_depend_on_data(back_end, evaluator):
    def function(x):
        return (x.exp()[x > 0] * 2).sum() + x.max().item()

    x = torch.randn(9)
    assert_same(compiled(function, strict=False, fullgraph=True)(x), function(x))
    assert "it has a size that depends on data" in {
        left.reason for left in back_end.graphs()[-1].left
    }


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="unknown option 'fast'; opweld has: strict"):
        compiled(torch.sin, options={"fast": True})(torch.ones(2))


def test_the_manual(back_end, tmp_path, monkeypatch):
    from torch._dynamo.backends import registry

    if "opweld" not in registry.list_backends():  # A build in place has no entry points.
        registry.register_backend(back_end.compile_graph, "opweld")
    monkeypatch.chdir(tmp_path)
    reader = manual.Reader("docs/torch-compile.md")
    for example in manual.examples_of("docs/torch-compile.md"):
        reader.run(example)


def test_the_entry_point(back_end):
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    declared = project["project"]["entry-points"]["torch_dynamo_backends"]["opweld"]
    assert EntryPoint("opweld", declared, "").load() is back_end.compile_graph
    code = "import opweld, sys; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

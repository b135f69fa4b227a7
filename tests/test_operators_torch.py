"""The standard operators mean what PyTorch's functions of those names do."""

import pytest

import opweld as ow

pytestmark = pytest.mark.full

# Arguments for opweld, and the same call of `torch.nn.functional`; x is 2 x 6 x 9 x 9.
CALLS = {
    "softmax": (lambda x: (x, 1), lambda f, x: f.softmax(x, 1)),
    "log_softmax": (lambda x: (x,), lambda f, x: f.log_softmax(x, -1)),
    "cross_entropy": (
        lambda x: (x, x.argmin(1), 1),
        lambda f, x: f.cross_entropy(x, x.argmin(1), reduction="none"),
    ),
    "layer_norm": (
        lambda x: (x, x[0, 0, 0], x[0, 0, 1]),
        lambda f, x: f.layer_norm(x, (9,), x[0, 0, 0], x[0, 0, 1]),
    ),
    "rms_norm": (lambda x: (x, x[0, 0, 0]), lambda f, x: f.rms_norm(x, (9,), x[0, 0, 0], 1e-5)),
    "cumsum": (lambda x: (x, 2), lambda f, x: x.cumsum(2)),
    "relu": (lambda x: (x,), lambda f, x: f.relu(x)),
    "leaky_relu": (lambda x: (x,), lambda f, x: f.leaky_relu(x)),
    "elu": (lambda x: (x,), lambda f, x: f.elu(x)),
    "gelu": (lambda x: (x,), lambda f, x: f.gelu(x)),
    "gelu_tanh": (lambda x: (x,), lambda f, x: f.gelu(x, approximate="tanh")),
    "logistic": (lambda x: (x,), lambda f, x: f.sigmoid(x)),
    "silu": (lambda x: (x,), lambda f, x: f.silu(x)),
    "softplus": (lambda x: (x,), lambda f, x: f.softplus(x)),
    "hard_swish": (lambda x: (x,), lambda f, x: f.hardswish(x)),
    "gather": (lambda x: (x[0, 0], x.argmax(3)), lambda f, x: f.embedding(x.argmax(3), x[0, 0])),
    "max_pool2d": (lambda x: (x, 3, 2, 1), lambda f, x: f.max_pool2d(x, 3, 2, 1)),
    "avg_pool2d": (lambda x: (x, 4, 3, 2), lambda f, x: f.avg_pool2d(x, 4, 3, 2)),
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def x(torch, rng):
    return torch.from_numpy(3 * rng.standard_normal((2, 6, 9, 9), "float32"))


@pytest.mark.parametrize("name", CALLS)
def test_functions(torch, x, name):
    arguments, reference = CALLS[name]
    torch.testing.assert_close(getattr(ow, name)(*arguments(x)), reference(torch.nn.functional, x))


def test_scatter_add_is_index_add(torch, x):
    indices = torch.tensor([3, 0, 3, 3, 1, 0])
    expected = x.index_add(1, indices, 2 * x)
    torch.testing.assert_close(ow.scatter_add(x, indices, 2 * x, axis=1), expected)


def test_adam_step_follows_the_optimiser(torch, x):
    w, m, v = x.clone(), torch.zeros_like(x), torch.zeros_like(x)
    optimiser = torch.optim.Adam([x], lr=0.1, betas=(0.8, 0.99), eps=1e-3)
    for step in range(1, 21):
        x.grad = torch.sin(step * x)
        ow.adam_step(w, x.grad, m, v, step, 0.1, 0.8, 0.99, 1e-3)
        optimiser.step()
    torch.testing.assert_close(w, x)

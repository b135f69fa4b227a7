"""Seeded histories of copies between views on the host and on several devices, held to NumPy.

Each copy runs on a new stream of the stand-in CUDA driver, which is destroyed before its work has
run. So a missing wait or a stale side shows as a wrong value.
"""

import pytest

import child
import stand_in
import tools

SIDE = 48
PROGRAM = """
import stand_in
cuda, rng = stand_in.Cuda(), np.random.default_rng({seed})
SIDE = {side}

def pick(choices):
    return choices[rng.integers(len(choices))]

def random_key(shape):
    key = []
    for extent in shape:
        step = pick({steps})
        start = rng.integers(SIDE - abs(step) * (extent - 1))
        end = start + abs(step) * (extent - 1)
        bounds = (start, end + 1) if step > 0 else (end, start - 1 if start else None)
        key.append(slice(*bounds, step))
    return tuple(key)

def stream_for(*tensors):
    names = [getattr(tensor, "device", "cpu") for tensor in tensors]
    cuda.push_context(next((int(name[5:]) for name in names if name.startswith("cuda")), 0))
    return cuda.stream()

pairs = []
for device in {devices}:
    for dtype in {dtypes}:
        model = rng.integers(100, size=(SIDE, SIDE)).astype(dtype)
        pairs.append((model.copy() if device == "cpu" else ow.tensor(model, device), model))

for step in range({length}):
    (target, target_model), (source, source_model) = pick(pairs), pick(pairs)
    shape = pick({shapes})
    to, of = (..., ...) if shape is None else (random_key(shape), random_key(shape))
    stream = stream_for(target, source)
    with ow.stream(stream):
        if {turns} and rng.random() < 0.3:
            ow.assign(target[to], source.T[of])
            target_model[to] = source_model.T[of].copy()
        else:
            ow.assign(target[to], source[of])
            target_model[to] = source_model[of].copy()
    cuda.call("cuStreamDestroy_v2", stream)
    cuda.make("cuCtxPopCurrent_v2")
    tensor, model = pick(pairs)
    if rng.random() < 0.2:
        np.testing.assert_array_equal(tensor, model, f"step {{step}}")
    elif rng.random() < 0.2 and isinstance(tensor, ow.Tensor):
        tensor.numpy(writable=True)[step % SIDE] = model[step % SIDE] = step % 100
for tensor, model in pairs:
    np.testing.assert_array_equal(tensor, model)
assert cuda.count("misuses") == 0
"""


def play(**choices):
    tools.require(stand_in.nvidia_files("include/cuda.h"), "cuda.h")
    child.run(
        PROGRAM.format(side=SIDE, **choices), OPWELD_DEVICE=None, **stand_in.environment(devices=2)
    )


def test_copies_of_a_few_layouts():
    devices = ["cpu", "cuda:0", "cuda:0", "cuda:1"]
    play(
        seed=0,
        length=300,
        devices=devices,
        dtypes=["u1"],
        steps=[1],
        shapes=[None, (1, SIDE), (7, SIDE)],
        turns=False,
    )


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2))
def test_copies_of_any_layout_and_type(seed):
    play(
        seed=seed,
        length=60,
        devices=["cpu", "cuda:0", "cuda:1", "opencl"],
        dtypes=["u1", "f2", "f8"],
        steps=[1, 1, -1, 2, -5],
        shapes=[None, (1, 1), (1, 9), (9, 5), (9, 9)],
        turns=True,
    )

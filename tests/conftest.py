"""Options, the private kernel cache, and the seeded choice of back ends for each test.

A test that takes the `backend` fixture runs on the evaluator, on a sample of the CPU's back ends
and on OpenCL. `@pytest.mark.backends(count, full=count, best=False)` sets the size of that sample;
a count below 1 is the chance of having one. Without --full, the compiled runs are then thinned out
by the seed, unless the test is marked `essential`.

A test that takes the `gpu` fixture runs on OpenCL alone. `--device` puts one GPU in the place of
all these back ends.
"""

import os
import random
import shutil
import tempfile
import zlib

import numpy as np
import pytest

import opweld as ow
import tools
from opweld._settings import Settings

pytest.register_assert_rewrite("checks", "child", "guarded", "oracle")

SETTINGS = tuple(Settings.__annotations__)
SHARES = {"cpu": 0.12, "opencl": 0.01}  # of the runs that compile, those that are kept


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="more back ends, and the huge tensors")
    parser.addoption("--seed", type=int, default=0, help="other values, layouts and back ends")
    parser.addoption("--write-schedules", action="store_true", help="rewrite tests/schedules")
    parser.addoption("--kernel-cache", metavar="FOLDER", help="keep kernels there between runs")
    parser.addoption("--device", metavar="cuda|opencl", help="the only back end, for every test")


def pytest_configure(config):
    config.addinivalue_line("markers", "full: runs only with --full")
    config.addinivalue_line("markers", "backends(count, full, best): compiled back ends to sample")
    config.addinivalue_line("markers", "essential: always runs compiled, on the CPU and on OpenCL")
    tools.are_optional |= bool(config.getoption("--device"))
    if hasattr(config, "workerinput"):
        return  # an xdist worker inherits the environment that is set below
    for setting in SETTINGS:
        os.environ.pop(f"OPWELD_{setting.upper()}", None)
    cache = config.getoption("--kernel-cache")
    if not cache:
        cache = tempfile.mkdtemp(prefix="opweld-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ["OPWELD_CACHE"] = os.path.abspath(cache)
    os.environ.update(tools.pocl_settings(os.environ["OPWELD_CACHE"]))


def pytest_generate_tests(metafunc):
    import backends  # asks opweld about the machine, so it waits for the environment

    if "backend" in metafunc.fixturenames:
        device = metafunc.config.getoption("--device")
        choices = [backends.Backend(device)] if device else backends.ALL
        metafunc.parametrize("backend", choices, ids=str, indirect=True)


def backend_of(item):
    return item.callspec.params.get("backend") if hasattr(item, "callspec") else None


def seed_of(item):
    """The same for one case on every back end, so that all of them see the same data."""
    name = item.name.replace(str(backend_of(item)), "")
    return zlib.crc32(f"{item.config.getoption('--seed')} {name}".encode())


def is_in_sample(item, is_full):
    import backends

    marker = item.get_closest_marker("backends") or pytest.mark.backends(1, full=3).mark
    count = marker.kwargs["full"] if is_full else marker.args[0]
    chance = random.Random(seed_of(item))
    order = backends.in_turn(chance, marker.kwargs.get("best", False))
    if count < 1:
        count = int(chance.random() < count)
    return backend_of(item) in order[:count]


def is_selected(item, is_full):
    backend = backend_of(item)
    if item.get_closest_marker("full") and not is_full:
        return False
    if not backend or not backend.is_compiled or item.config.getoption("--device"):
        return True
    if not (is_full or item.get_closest_marker("essential")):
        if random.Random(f"{backend} {seed_of(item)}").random() >= SHARES[backend.device]:
            return False
    return backend.is_gpu or is_in_sample(item, is_full)


def pytest_collection_modifyitems(config, items):
    chosen = {item: is_selected(item, config.getoption("--full")) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not chosen[item]])
    items[:] = [item for item in items if chosen[item]]


@pytest.fixture(autouse=True)
def restore_settings():
    yield
    ow.configure(**dict.fromkeys(SETTINGS))
    ow.set_num_threads(0)


@pytest.fixture
def backend(request):
    if request.param.is_gpu:
        request.getfixturevalue("gpu")
    request.param.activate()
    return request.param


@pytest.fixture
def evaluator():
    ow.configure(device="eval")


@pytest.fixture
def gpu(request):
    """The name of the device on which host arrays are now computed."""
    device = request.config.getoption("--device")
    if not device:
        tools.require(tools.has_opencl(), "PoCL")
    ow.configure(device=device or "opencl")
    return device or "opencl"


@pytest.fixture
def rng(request):
    return np.random.default_rng(seed_of(request.node))

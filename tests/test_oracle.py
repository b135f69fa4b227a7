"""The tests' own tools: the oracle is right, and the guards notice."""

import signal
from pathlib import Path

import numpy as np
import pytest

import child
from guarded import Layout, holding
from oracle import DTYPES, array_of, assert_same, bits_of, cast
from samples import pool


@pytest.mark.parametrize(
    ("source", "target"), [("f64", "f32"), ("f32", "f16"), ("f32", "bf16"), ("i32", "f32")]
)
def test_rounding_agrees_with_numpy_where_that_rounds_once(source, target):
    with np.errstate(all="ignore"):
        assert_same(cast(pool(source), target), pool(source).astype(DTYPES[target]))


def test_rounding_happens_once():
    assert bits_of(array_of([1 + 2**-8 + 2**-30, 2**30 + 2**22 + 1], "bf16")).tolist() == [
        0x3F81,
        0x4E81,
    ]


def test_the_sign_of_zero_counts():
    with pytest.raises(AssertionError):
        assert_same(np.array([0.0]), np.array([-0.0]))


def test_a_write_between_elements_is_noticed(rng):
    values = np.arange(5, dtype=np.uint8)
    guarded = holding(rng, values, Layout(steps=(2,)))
    guarded.assert_holds(values)
    np.lib.stride_tricks.as_strided(guarded.array, (2,), (1,))[1] = 0
    with pytest.raises(AssertionError, match="outside the tensor"):
        guarded.assert_holds(values)


@pytest.mark.parametrize(("at_end", "offset"), [(True, 5), (False, -1)])
def test_a_read_just_outside_faults(at_end, offset):
    program = f"""
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from guarded import Guarded, Layout
        guarded = Guarded((5,), np.dtype("u1"), Layout(), {at_end})
        print("placed", flush=True)
        ctypes.c_ubyte.from_address(guarded.array.ctypes.data + {offset}).value
    """
    assert child.finish(child.start(program), status=-signal.SIGSEGV) == "placed"

"""Tensors in any layout, in memory that shows a stray read or write."""

import ctypes
import mmap
from dataclasses import dataclass

import numpy as np

from oracle import assert_same, bits_of

GUARD_BYTE = 0xA5
NO_ACCESS = 0

mprotect = ctypes.CDLL(None, use_errno=True).mprotect
mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


@dataclass(frozen=True)
class Layout:
    order: tuple[int, ...] = ()  # the axes from outermost to innermost; row-major if empty
    steps: tuple[int, ...] = ()  # for each axis, as in a slice
    padding: int = 0  # bytes after each innermost row
    shift: int = 0  # bytes between the tensor and the inaccessible page

    def strides(self, shape, width):
        strides = [0] * len(shape)
        stride = width
        for level, axis in enumerate(reversed(self.order or range(len(shape)))):
            step = self.steps[axis] if self.steps else 1
            strides[axis] = stride * step
            stride = stride * abs(step) * max(shape[axis], 1) + (self.padding if level == 0 else 0)
        return strides


ROW_MAJOR = Layout()
TRANSPOSED = Layout(order=(1, 0))


def random_layout(rng, rank):
    order = rng.permutation(rank) if rng.random() < 0.5 else range(rank)
    return Layout(
        order=tuple(int(axis) for axis in order),
        steps=tuple(rng.choice([1, 1, 1, 1, 1, -1, -1, 2, -2, 3], rank).tolist()),
        padding=int(rng.choice([0, 0, 1, 8, 64])),
        shift=int(rng.choice([0, 0, 1, 3])),
    )


def fenced_bytes(count):
    """At least `count` guard bytes, directly between two pages that fault when touched."""
    size = (count // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    for offset in (0, mmap.PAGESIZE + size):
        if mprotect(whole.ctypes.data + offset, mmap.PAGESIZE, NO_ACCESS) != 0:
            raise OSError(ctypes.get_errno(), "mprotect failed")
    inner = whole[mmap.PAGESIZE : -mmap.PAGESIZE]
    inner.fill(GUARD_BYTE)
    return inner


class Guarded:
    """A tensor that touches an inaccessible page at one end, with guard bytes everywhere else."""

    def __init__(self, shape, dtype, layout, at_end):
        strides = layout.strides(shape, dtype.itemsize)
        reaches = [
            stride * max(extent - 1, 0) for stride, extent in zip(strides, shape, strict=True)
        ]
        span = sum(map(abs, reaches)) + dtype.itemsize
        self.bytes = fenced_bytes(span + layout.shift)
        start = len(self.bytes) - span - layout.shift if at_end else layout.shift
        offset = start - sum(reach for reach in reaches if reach < 0)
        self.array = np.ndarray(shape, dtype, self.bytes, offset, strides)

    def assert_holds(self, expected):
        """Checks the elements and every byte around and between them."""
        assert_same(self.array, expected)
        elements = bits_of(self.array)
        kept = elements.copy()
        elements[...] = int.from_bytes(bytes([GUARD_BYTE]) * elements.itemsize, "little")
        strays = np.flatnonzero(self.bytes != GUARD_BYTE)
        elements[...] = kept
        first = self.array.ctypes.data - self.bytes.ctypes.data
        assert strays.size == 0, f"bytes written outside the tensor, at {strays[:8] - first}"


def blank(rng, shape, dtype, layout=ROW_MAJOR):
    return Guarded(tuple(shape), dtype, layout, at_end=rng.random() < 0.7)


def holding(rng, values, layout=ROW_MAJOR):
    guarded = blank(rng, values.shape, values.dtype, layout)
    bits_of(guarded.array)[...] = bits_of(values)
    return guarded

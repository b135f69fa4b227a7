"""assign where source and target run along different axes."""

import itertools

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from checks import check_assign, joined
from guarded import ROW_MAJOR, TRANSPOSED, Layout
from samples import ONE_OF_EACH_WIDTH

COPIES = [(name, name) for name in ONE_OF_EACH_WIDTH]
# One cast for each pair of widths.
CASTS = [
    *[("i8", "bool"), ("u8", "bf16"), ("u8", "f32"), ("bool", "f64")],
    *[("f16", "u8"), ("bf16", "f16"), ("f16", "f32"), ("i16", "i64")],
    *[("f32", "i8"), ("f32", "f16"), ("i32", "f32"), ("f32", "f64")],
    *[("i64", "u8"), ("f64", "bf16"), ("f64", "f32"), ("u64", "f64")],
]
EXTENTS = [32, 33, 47, 63, 64, 65, 129]
PERMUTATIONS = [
    *list(itertools.permutations(range(3)))[1:],
    *[(0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3), (3, 2, 1, 0), (1, 3, 0, 2), (4, 1, 3, 0, 2)],
]


def check_matrices(rng, types):
    for shape in itertools.product(EXTENTS, EXTENTS):
        check_assign(rng, types, shape, TRANSPOSED)
    for shape in [(701, 697), (512, 256), (35, 2053), (2053, 35)]:
        check_assign(rng, types, shape, TRANSPOSED)


@pytest.mark.backends(4, full=14, best=True)
@pytest.mark.parametrize("types", COPIES, ids=joined)
def test_matrices(backend, rng, types):
    check_matrices(rng, types)


@pytest.mark.backends(1, full=4)
@pytest.mark.parametrize("types", CASTS, ids=joined)
def test_matrices_with_a_cast(backend, rng, types):
    check_matrices(rng, types)


@pytest.mark.parametrize("types", COPIES, ids=joined)
def test_matrices_with_padding_off_alignment(backend, rng, types):
    source, target = Layout((1, 0), padding=3, shift=1), Layout(padding=5, shift=3)
    for shape in [(33, 65), (130, 67), (301, 263)]:
        check_assign(rng, types, shape, source, target)


@pytest.mark.parametrize("steps", [(-1, 1), (1, -1), (-1, -1), (2, 1)], ids=joined)
def test_matrices_flipped_or_sliced(backend, rng, steps):
    types = COPIES[rng.integers(len(COPIES))]
    for shape in [(33, 65), (130, 67), (301, 263)]:
        check_assign(rng, types, shape, Layout((1, 0), steps))


def check_narrow(rng, types, width, narrow_side, lengths, padding=0):
    """One side has rows of `width` elements; the other has `width` long rows."""
    rows = Layout(padding=padding)
    layouts = (rows, TRANSPOSED) if narrow_side == "source" else (TRANSPOSED, rows)
    for length in lengths:
        check_assign(rng, types, (length, width), *layouts)


@pytest.mark.parametrize("narrow_side", ["source", "target"])
@pytest.mark.parametrize("width", range(2, 9))
@pytest.mark.parametrize("types", [*COPIES, ("u8", "f32"), ("f32", "f16")], ids=joined)
def test_narrow_rows(backend, rng, types, width, narrow_side):
    check_narrow(rng, types, width, narrow_side, [*range(32, 70), 127, 128, 129, 1000, 70_001])


@pytest.mark.parametrize("narrow_side", ["source", "target"])
@pytest.mark.parametrize("width", [2, 3])
def test_narrow_rows_with_gaps(backend, rng, width, narrow_side):
    check_narrow(rng, ("f32", "f32"), width, narrow_side, [33, 64, 1001], padding=4)


@pytest.mark.parametrize("narrow_side", ["source", "target"])
@pytest.mark.parametrize("types", [*COPIES, ("u8", "f32"), ("f64", "f16")], ids=joined)
def test_short_rows(backend, rng, types, narrow_side):
    for width in range(5, 32):
        check_narrow(rng, types, width, narrow_side, [64, 67, 1031])


@pytest.mark.backends(1, full=2)
@pytest.mark.parametrize("types", [("u8", "u8"), ("f32", "f32")], ids=joined)
def test_tiny_matrices(backend, rng, types):
    for shape in itertools.product([1, 2, 3, 5, 8, 9, 17], repeat=2):
        check_assign(rng, types, shape, TRANSPOSED)


@pytest.mark.parametrize("order", PERMUTATIONS, ids=joined)
def test_permutations(backend, rng, order):
    types = (COPIES * 4 + CASTS)[rng.integers(32)]
    longest = {3: 70, 4: 24, 5: 13}[len(order)]
    for _ in range(4):
        shape = tuple(rng.integers(5, longest, len(order)).tolist())
        check_assign(rng, types, shape, Layout(order))


@pytest.mark.parametrize("types", [("u8", "f32"), ("f32", "f32")], ids=joined)
def test_images_between_planes_and_pixels(backend, rng, types):
    pixels = Layout((0, 2, 3, 1))
    for _ in each_thread_count():
        check_assign(rng, types, (3, 3, 113, 101), pixels, ROW_MAJOR)
        check_assign(rng, types, (3, 3, 113, 101), ROW_MAJOR, pixels)


@pytest.mark.parametrize("shape", [(301, 517), (3, 50_001), (50_001, 3)], ids=joined)
def test_sizes_that_fetch_ahead_but_do_not_stream(backend, rng, shape):
    source = np.empty(shape[::-1], "f4").T
    ow.configure(cache_bytes=2 * source.nbytes)
    text = ow.explain(ow.assign, np.empty(shape, "f4"), source, emit="c")
    assert "stream_" not in text
    assert "prefetch" in text or shape[1] == 3  # Interleaving fetches ahead only as it streams.
    check_assign(rng, ("f32", "f32"), shape, source=TRANSPOSED)

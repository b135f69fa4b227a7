"""`explain` names what is slow and why, and says nothing of what is not. Nothing is compiled."""

import re

import numpy as np
import pytest

import opweld as ow
from summary import untouched

SIGNATURE = "op f(a: f32[M, K], b: f32[K, N], at: i32[M, K]) -> (y: f32[M, N])"


def remarks(body, side=512, **settings):
    ow.configure(**{"device": "cpu", "isa": "avx2", "cache_sizes": "32K,512K,16M"} | settings)
    matrix, places = untouched(side, side), untouched(side, side, dtype=np.int32)
    summary = ow.explain(ow.compile(f"{SIGNATURE} {{ {body} }}").f, matrix, matrix, places)
    return re.findall(r"^ +slow: (.*)", summary, re.MULTILINE)


LOOKUP = "y[m, n in 0..N] = a[m, at[m, n]]"
CHAIN = "s = f32(0); for m in 0..M, n in 0..N { s = s * a[m, n] + 1; y[m, n] = s }"
LOOPED_PRODUCT = "for m in 0..M, n in 0..N, k in 0..K { y[m, n] += a[m, k] * b[k, n] }"
DISTANCES = "y[m, n] = sum(k: abs(a[m, k] - b[k, n]))"
TWO_PASSES = "t[m, n] = sum(k: a[m, k] * b[k, n]); y[m, n] = t[m, n] - t[n, m]"
SLOW = {
    LOOKUP: r"gathers a, as a subscript from data changes along y\[1\]",
    "y[m, n in 0..N] = a[m, n * n % K]": r"gathers a, as a subscript is divided, wrapped or",
    "y[m, n in 0..N] = a[n, n] * a[m, 0]": None,  # Each tile gathers the diagonal only once.
    CHAIN: "one element at a time, as an iteration of the loop over n may need s from",
    "s = f32(0); for m in 0..M, n in 0..N { o = s + a[m, n]; y[m, n] = o; s = o * y[0, 0] }": (
        "the loop over n may need [sy] from"
    ),
    LOOPED_PRODUCT: "the reduction over k gets no register tile, as the loop over k fixes",
    "y[m, n] = f32(max(k: u8(a[m, k]) + u8(b[k, n])))": "its results are narrower than 32 bits",
    "y[m, n] = sum(k: a[m, k] * b[k, n])": None,
    DISTANCES: None,
    "y[m, n] = a[m, n] + b[n, m]": None,
    "y = softmax(a)": None,
    "for k in 0..K { y[m, n] = y[m, n] * a[m, k] + b[k, n] }": None,  # That is no sum.
    "y[m, n] = sum(k in 0..m + 1: a[m, k] * b[k, n])": None,  # Finding the spans is little work.
    "y[m, n in 0..m + 1] = sum(k: a[m, k] * b[k, n])": None,
    "y[m, n] = sum(k: a[m, k] * b[k, n]); for n in 1..N { y[0, n] *= y[0, n - 1] }": None,
}


@pytest.mark.parametrize("body", SLOW)
def test_what_is_slow_is_named_with_its_reason(body):
    found = remarks(body)
    assert re.search(SLOW[body], "\n".join(found)) if SLOW[body] else found == []


@pytest.mark.parametrize("body", [LOOKUP, CHAIN, LOOPED_PRODUCT])
def test_nothing_is_slow_in_a_tiny_call(body):
    assert remarks(body, side=16) == []


@pytest.mark.parametrize(("device", "worker"), [("cpu", "thread"), ("cuda", "block")])
def test_a_serial_kernel_has_its_dependence(device, worker):
    reason = "an iteration of the loop over m may need s from an earlier one"
    assert f"runs on one {worker}, as {reason}" in remarks(CHAIN, 2048, device=device)


def test_a_gather_that_is_little_of_the_call_is_not_slow():
    lookup = "t[m, k] = a[m, at[m, k]]; y[m, n] = sum(k: t[m, k] * b[k, n])"
    assert remarks(lookup, 1024) == []


def test_a_histogram_on_private_copies_is_not_slow():
    counts = "h[i in 0..256] = i32(0); for m in 0..M, k in 0..K { h[at[m, k]] += 1 }"
    assert remarks(counts + "y[m, n] = f32(h[n % 256])", 2048) == []


def test_a_gpu_misses_other_products_than_a_processor():
    assert remarks(DISTANCES, device="cuda") == []
    (remark,) = remarks("y[m, n] = sum(k: a[m, k] * b[k, n] * b[k, 0])", device="cuda")
    assert remark.startswith("the reduction over k gets no register tile, as a GPU has tiles only")


def test_a_temporary_is_large_beside_the_cache():
    assert remarks(TWO_PASSES, 2048) == [
        f"stores {name}, whose 16777216 bytes outgrow the cache"
        for name in ("a packed copy of b", "t")
    ]
    assert remarks(TWO_PASSES, 2048, cache_sizes="32K,512K,64M") == []


def test_without_fusion_that_is_the_reason():
    assert "fusion is switched off" in remarks(DISTANCES, fuse=False)[0]


@pytest.mark.parametrize("sizes", ["32K", "32K,1M", "32K,1M,8M,", "0,1M,8M", "32K,1M,2G", "a,b,c"])
def test_cache_sizes_are_three_sizes(sizes):
    with pytest.raises(ow.ArgumentError, match="three sizes from 4K to 1G"):
        ow.configure(cache_sizes=sizes)

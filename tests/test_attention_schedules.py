"""How attention runs: for one token after a past, and for many tokens under a mask."""

import re

import numpy as np
import onnx
import pytest

import opweld as ow
from microsoft_nodes import normal
from onnx_models import assert_close, parse, run, run_on_peer

KEY_HEADS = 2


def exported(group, width, ending="out = Identity(y)"):
    """As PyTorch exports attention with grouped heads and a past."""
    heads = KEY_HEADS * group
    cache, token = f"float[b, {KEY_HEADS}, p, {width}]", f"float[b, {KEY_HEADS}, n, {width}]"
    repeats = "".join(
        f"""present_{x} = Concat<axis = 2>(past_{x}, {x})  {x}5 = Unsqueeze(present_{x}, two)
            {x}6 = Expand({x}5, repeats)  {x}s = Reshape({x}6, by_heads)"""
        "\n"
        for x in "kv"
    )
    return parse(
        f"""g (float[b, {heads}, n, {width}] q, {token} k, {token} v, {cache} past_k,
               {cache} past_v, float[b, 1, n, t] mask) => (out, present_k, present_v) {{
            {repeats}
            turned = Transpose<perm = [0, 1, 3, 2]>(ks)
            left = Mul(q, root)  right = Mul(turned, root)  scores = MatMul(left, right)
            masked = Add(scores, mask)  shares = Softmax(masked)
            undefined = IsNaN(shares)  weights = Where(undefined, zero, shares)
            y = MatMul(weights, vs)  {ending}
        }}""",
        two=np.int64([2]),
        repeats=np.int64([1, 1, group, 1, 1]),
        by_heads=np.int64([0, heads, -1, width]),
        root=np.float32(width**-0.25),
        zero=np.float32(0),
    )


def step(rng, group, width, past, tokens=1, batch=1):
    feeds = {"q": normal(rng, batch, KEY_HEADS * group, tokens, width)}
    for x in "kv":
        feeds[x] = normal(rng, batch, KEY_HEADS, tokens, width)
        feeds[f"past_{x}"] = normal(rng, batch, KEY_HEADS, past, width)
    hidden = rng.random((batch, 1, tokens, past + tokens)) < 0.2
    return {**feeds, "mask": np.where(hidden, -np.inf, 0).astype("f4")}


def check(loaded, model, feeds):
    for actual, expected in zip(loaded.run(feeds).values(), run_on_peer(model, feeds), strict=True):
        assert_close(actual, expected, 1e-4, 1e-5)


def load(model):
    return ow.load(model.SerializeToString())


@pytest.mark.parametrize("group, width", [(3, 64), (7, 40)])
def test_one_token_at_any_length(backend, rng, group, width):
    model = exported(group, width)
    loaded = load(model)
    check(loaded, model, step(rng, group, width, 1))
    compilations = ow.info()["compilations"]
    for past in (30, 257, 1500):
        check(loaded, model, step(rng, group, width, past))
    feeds = step(rng, group, width, 70)
    feeds["mask"][...] = -np.inf
    check(loaded, model, feeds)
    assert ow.info()["compilations"] == compilations


def test_one_plan_serves_a_whole_generation(rng):
    loaded = load(exported(4, 64))
    plans = {ow.explain(loaded, step(rng, 4, 64, past), emit="loops") for past in (2, 300, 9000)}
    assert len(plans) == 1 and "product" not in plans.pop()
    assert "combines the chunks" in ow.explain(loaded, step(rng, 4, 64, 2))


@pytest.mark.parametrize("tokens", [1, 50])
def test_grouped_heads_copy_no_keys(rng, tokens):
    groups = ow.explain(load(exported(3, 64)), step(rng, 3, 64, 100, tokens), emit="groups")
    sums = re.findall(r"\(\+\) takes .* \* (\w+)", groups)
    assert sums == ["present_k", "present_v"]


def test_a_prompt_is_one_kernel_with_tiles_of_tokens(rng):
    model = parse(
        """g (float[b, n, 192] q, float[b, n, 32] k, float[b, n, 32] v) => (y) {
            y = Attention<q_num_heads = 6, kv_num_heads = 1, is_causal = 1>(q, k, v) }""",
        23,
    )
    feeds = {"q": normal(rng, 1, 50, 192), "k": normal(rng, 1, 50, 32), "v": normal(rng, 1, 50, 32)}
    loops = ow.explain(load(model), feeds, emit="loops")
    (kernel,) = [text for text in loops.split("kernel,") if "product" in text]
    assert not re.search(r"product\(.*\) of [^:]*\b6\b[^:]* rows", kernel)


def test_a_region_that_calls_another_has_a_plan_for_one_token(rng):
    model = exported(3, 64, "out = NonZero(y)")
    loaded, feeds = load(model), step(rng, 3, 64, 9)
    assert "product" not in ow.explain(loaded, feeds, emit="loops")
    check(loaded, model, feeds)


CAUSAL = """g (float[1, 2, n, 32] q, float[1, 1, n, 32] k, float[1, 1, n, 32] v) => (y) {{
    y = Attention<is_causal = 1, left_window_size = {}>(q, k, v) }}"""


@pytest.mark.parametrize("window", [-1, 70])
def test_hidden_panels_change_nothing(backend, rng, window):
    if not backend.is_compiled:
        pytest.skip("the evaluator has no panels")
    q, k, v = normal(rng, 1, 2, 700, 32), *normal(rng, 2, 1, 1, 700, 32)
    v[0, 0, 650, 3] = np.inf  # It spoils its column even where its weight is 0.
    distance = np.arange(700)[:, None] - np.arange(700)
    is_seen = (distance >= 0) & ((distance <= window) | (window < 0))
    weights = np.exp(q @ k.swapaxes(2, 3) / 32**0.5) * is_seen
    with np.errstate(invalid="ignore"):
        expected = weights @ v / weights.sum(-1, keepdims=True)
    (y,) = run(parse(CAUSAL.format(window), 25), {"q": q, "k": k, "v": v})
    assert_close(y, expected, 1e-4, 1e-5)


def windowed(heads, key_heads, width, window):
    cache = f"float[1, {key_heads}, p, {width}]"
    model = parse(
        f"""g (float[1, n, {(heads + 2 * key_heads) * width}] qkv, int32[1] last, int32 all,
               {cache} past_k, {cache} past_v) => (y, present_k, present_v) {{
            y, present_k, present_v = com.microsoft.GroupQueryAttention
                <num_heads = {heads}, kv_num_heads = {key_heads}, local_window_size = {window}>
                (qkv, "", "", past_k, past_v, last, all) }}"""
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def test_a_token_reads_only_its_window(backend, rng):
    model = windowed(6, 2, 32, 70)
    feeds = {"qkv": normal(rng, 1, 1, 320), "last": np.int32([700]), "all": np.array(701, "i4")}
    feeds |= {f"past_{x}": normal(rng, 1, 2, 700, 32) for x in "kv"}
    expected = run_on_peer(model, feeds)[0]
    feeds["past_k"][:, :, :600] = feeds["past_v"][:, :, :600] = np.nan
    loaded = load(model)
    assert_close(loaded.run(feeds)["y"], expected, 1e-4, 1e-5)
    ow.configure(device="cpu")
    assert ow.explain(loaded, feeds).count("skips what a mask hides") == 3


def test_long_attention_packs_keys_and_values_once(backend, rng):
    model = parse(
        """g (float[b, 800, 48] q, float[b, 70, 48] k, float[b, 70, 48] v) => (y) {
            y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v) }""",
        23,
    )
    feeds = {"q": normal(rng, 2, 800, 48), "k": normal(rng, 2, 70, 48), "v": normal(rng, 2, 70, 48)}
    check(load(model), model, feeds)


def test_equal_stages_are_computed_once(backend, rng):
    model = parse("""g (float[n, 40] x, float[n, 40] w) => (y) {
        a = Softmax(x)  b = Softmax(x)  c = Softmax<axis = 0>(x)  d = Softmax(w)
        y = Sum(a, b, c, d) }""")
    loaded, feeds = load(model), {"x": normal(rng, 40, 40), "w": normal(rng, 40, 40)}
    check(loaded, model, feeds)
    ow.configure(device="cpu")
    assert ow.explain(loaded, feeds, emit="stages").count("exp(") == 3


@pytest.mark.parametrize(
    "scaling", ["top = ReduceMax<keepdims = 0>(x)  t = Div(x, top)", "t = Mul(x, c)"]
)
def test_a_scale_that_keeps_a_sum_in_range_stays_inside_it(rng, scaling):
    graph = f"g (float[16, 16] x) => (y, z) {{ {scaling}  y = ReduceL2(t)  z = MatMul(t, t) }}"
    model = parse(graph, c=np.float32(1e-25))
    feeds = {"x": rng.random((16, 16), np.float32) * np.float32(1e25)}
    for actual, expected in zip(run(model, feeds), run_on_peer(model, feeds), strict=True):
        assert_close(actual, expected)

"""States, against ONNX Runtime with the carried tensors fed back by hand."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import child
import opweld as ow
from onnx_models import assert_close, parse, run_on_peer
from test_cli import succeed

DECODER = Path(__file__).resolve().parent.parent / "examples" / "decoder.onnx"
PORTS = """(int64[batch, tokens] ids, float[batch, 2, past, 16] "past_key_values.0.key",
            float[batch, 2, past, width] "past_key_values.0.value")
    => (float[batch, 2, tokens, 16] y, float[batch, 2, total, 16] "present.0.key",
        float[batch, 2, total, 16] "present.0.value")"""
NEW = """rows = Gather(table, ids)  heads = Reshape(rows, by_heads)
    q = Transpose<perm = [0, 2, 1, 3]>(heads)  k = Sin(q)  v = Cos(q)"""
CONCATS = """copy = Concat<axis = -2>("past_key_values.0.key")
    "present.0.key" = Concat<axis = -2>(copy, k)
    "present.0.value" = Concat<axis = 2>("past_key_values.0.value", v)"""
ATTEND = """turned = Transpose<perm = [0, 1, 3, 2]>("present.0.key")  scores = MatMul(q, turned)
    shares = Softmax(scores)  y = MatMul(shares, "present.0.value")"""
DECODERS = {
    "Concat": f"{NEW} {CONCATS} {ATTEND}",
    "Attention": f"""{NEW} y, "present.0.key", "present.0.value" =
        Attention(q, k, v, "", "past_key_values.0.key", "past_key_values.0.value")""",
    "copied": f"""{NEW}
        keys = Neg("past_key_values.0.key")  values = Neg("past_key_values.0.value")
        "present.0.key" = Concat<axis = 2>(keys, k)  "present.0.value" = Concat<axis = 2>(values, v)
        {ATTEND}""",
    # Counts from data end one region before the caches grow, and another after.
    "regions": f"""low = Less(ids, zero)  places = NonZero(low)  n = Size(places)
        same = Add(ids, n)  {NEW.replace("ids", "same")}  {CONCATS}  {ATTEND.replace("y =", "z =")}
        big = Greater(z, huge)  at = NonZero(big)  count = Size(at)  none = CastLike(count, z)
        y = Add(z, none)""",
}
TABLE = np.random.default_rng(0).standard_normal((50, 32), np.float32)
NUMBERS = {
    "zero": 0,
    "zeros": [0],
    "ones": [1],
    "back": [-1],
    "far": [2**62],
    "huge": np.float32(9),
}


def graph(text, **weights):
    return parse(text, 23, **NUMBERS, **weights)


def decoder(kind="Concat"):
    return graph(f"g {PORTS} {{ {DECODERS[kind]} }}", table=TABLE, by_heads=[0, 0, 2, 16])


def load(model):
    return ow.load(model.SerializeToString())


def empty_past(batch=1):
    past = np.zeros((batch, 2, 0, 16), np.float32)
    return {"past_key_values.0.key": past, "past_key_values.0.value": past}


class Peer:
    """What a state should give."""

    def __init__(self, model, carry, first):
        self.model, self.carry, self.held = model, carry, dict(first)

    def check(self, state, feeds):
        names = [port.name for port in self.model.graph.output]
        expected = dict(zip(names, run_on_peer(self.model, self.held | feeds), strict=True))
        self.held = {self.carry[name]: expected.pop(name) for name in self.carry}
        results = state.run(feeds)
        assert list(results) == list(expected)
        for name, result in results.items():
            assert_close(result, expected[name], 1e-4, 1e-5)


def follow(model, feeds, carry=None, **first):
    state = load(model).start(carry)
    peer = Peer(model, state.carry, first)
    for feed in feeds:
        peer.check(state, feed)
    return state, peer


def tokens(rng, *counts, batch=1):
    return [{"ids": rng.integers(0, 50, (batch, count))} for count in counts]


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


# ---- Caches ----


@pytest.mark.parametrize("kind", ["Attention", "regions"])
def test_a_decoder_takes_a_prompt_and_steps(backend, rng, kind):
    follow(decoder(kind), tokens(rng, 5, 1, 3, 1, batch=2), **empty_past(2))


APPEND = """g (float[2, n, 16] x, float[2, p, 16] past) => (y, float[2, t, 16] present) {{
    {} y = Slice(present, back, far, ones) }}"""
APPENDS = {
    "plain": "present = Concat<axis = 1>(past, x)",
    "twice": "half = Concat<axis = 1>(past, x)  present = Concat<axis = 1>(half, x)",
    "branch": """top = ReduceMax<keepdims = 0>(x)  is_small = Less(top, huge)
        present = If(is_small) <then_branch = a () => (r) { r = Concat<axis = 1>(past, x) },
                                else_branch = b () => (r) { r = Identity(x) }>""",
}


@pytest.mark.essential
def test_a_cache_outgrows_its_first_capacity(backend, rng):
    """The host reserves no addresses ahead for rows as narrow as these."""
    text = """g (float[2, n, 3] x, float[2, p, 3] past) => (y, present) {
        present = Concat<axis = 1>(past, x)  y = Neg(present) }"""
    feeds = [{"x": normal(rng, 2, n, 3)} for n in (250, 2, 6, 2, 300)]
    state, peer = follow(graph(text), feeds[:2], past=np.zeros((2, 0, 3), "f"))
    compilations = ow.info()["compilations"]
    for feed in feeds[2:]:
        peer.check(state, feed)
    assert ow.info()["compilations"] <= compilations + backend.is_gpu  # which copies with a kernel


@pytest.mark.parametrize("kind", APPENDS)
def test_a_step_does_not_copy_the_past(rng, kind):
    model = graph(APPEND.format(APPENDS[kind]))
    x, past = normal(rng, 2, 1, 16), normal(rng, 2, 5000, 16)
    state, peer = follow(model, [{"x": x, "past": past}, {"x": -x}])
    assert 0 < sum(row.bytes for row in state.profile({"x": x})) < 20 * x.nbytes


PRESENT, OTHER = "present = Concat<axis = 1>(past, x)", "other = Concat<axis = 1>(past, minus)"
COPIES = {
    "another extends it first": f"{OTHER}  {PRESENT}",
    "another extends it later": f"{PRESENT}  {OTHER}",
    "another extends the present": f"{PRESENT}  other = Concat<axis = 1>(present, minus)",
    "the past is read late": f"""{PRESENT}  at = NonZero(present)  size = Size(at)
        f = CastLike(size, x)  more = Mul(x, f)  other = Concat<axis = 1>(past, more)""",
    "it is returned too": f"{PRESENT}  other = Identity(present)",
    "it is prepended to": "present = Concat<axis = 1>(x, past)  other = Neg(present)",
    "a window slides": f"{OTHER}  present = Slice(other, three, far, ones)",
    "a loop extends it": f"""{OTHER}  present = Loop(two, "", past)
        <body = b (int64 i, bool go, all) => (bool on, longer) {{
            on = Identity(go)  longer = Concat<axis = 1>(all, x) }}>""",
}


@pytest.mark.parametrize("kind", COPIES)
def test_other_uses_of_a_past_see_their_own_values(backend, rng, kind):
    text = f"""g (float[2, n, 16] x, float[2, p, 16] past) => (other, float[2, t, 16] present) {{
        minus = Neg(x)  {COPIES[kind]} }}"""
    feeds = [{"x": normal(rng, 2, 2, 16)} for _ in range(4)]
    follow(graph(text, three=[-3], two=2), feeds, past=np.zeros((2, 0, 16), "f"))


def test_a_result_shares_no_memory_with_the_state(evaluator):
    text = """g (float[n] x, float[p] past) => (y, present) {
        present = Concat<axis = 0>(past, x)  y = Identity(present) }"""
    state = load(graph(text)).start()
    state.run({"x": [1]})["y"][:] = 7
    assert state.run({"x": [*range(2, 400)]})["y"].tolist() == [*range(1, 400)]


def test_half_floats_are_kept_narrow(backend, rng):
    text = """g (float16[b, n, 32] x, float16[b, p, 32] past) => (y, present) {
        present = Concat<axis = 1>(past, x)  y = ReduceMax(present, ones) }"""
    feeds = [{"x": normal(rng, 3, n, 32).astype("e")} for n in (2, 1, 4)]
    follow(graph(text), feeds, past=np.zeros((3, 0, 32), "e"))


MERGED = """g (float[batch, n, 16] x, float[batch, frames, 16] states, bool[1] use_cache_branch,
        float[batch, past, 16] "past_key_values.0.decoder.key",
        float[batch, frames_out, 16] "past_key_values.0.encoder.key")
    => (y, float[batch, total, 16] "present.0.decoder.key",
        float[batch, frames_out, 16] "present.0.encoder.key") {{
    y, "present.0.decoder.key", "present.0.encoder.key" = If(use_cache_branch) <
        then_branch = a () => (r, own, cross) {{
            own = Concat<axis = 1>("past_key_values.0.decoder.key", x)  cross = Identity({})
            r = Concat<axis = 1>(own, "past_key_values.0.encoder.key") }},
        else_branch = b () => (r, own, cross) {{
            own = Identity(x)  cross = Neg(states)  r = Concat<axis = 1>(own, cross) }}> }}"""


@pytest.mark.parametrize("unchanged", ['"past_key_values.0.encoder.key"', "placeholder"])
def test_a_merged_decoder_keeps_the_encoders_keys(backend, rng, unchanged):
    state = load(graph(MERGED.format(unchanged), placeholder=np.zeros((0, 1, 16), "f"))).start()
    x, states = normal(rng, 2, 4, 16), normal(rng, 2, 7, 16)
    for n in range(4):
        feeds = {"x": x[:, n : n + 1], "states": states, "use_cache_branch": [n > 0]}
        assert_close(state.run(feeds)["y"], np.concatenate([x[:, : n + 1], -states], 1))


def test_a_merged_decoder_has_nothing_to_compile_after_its_first_run(tmp_path, rng):
    ow.configure(cache=str(tmp_path))
    text = MERGED.format("placeholder")
    state = load(graph(text, placeholder=np.zeros((0, 1, 16), "f"))).start()
    feeds, compilations = {"x": normal(rng, 2, 1, 16), "states": normal(rng, 2, 7, 16)}, set()
    for n in range(3):
        state.run(feeds | {"use_cache_branch": [n > 0]})
        compilations.add(ow.info()["compilations"])
    assert len(compilations) == 1


# ---- Other tensors, and how they start ----

STARTS = {
    "fixed": ("float[3, 4]", "next = Add(held, x)", (3, 4)),
    "named": ("float[batch, 4]", "next = Add(held, x)", (3, 4)),
    "unnamed": ("float[2, ?, 4]", "next = Add(held, x)", (2, 3, 4)),
    "named otherwise": ("float[b, 4]", "next = Add(held, x)", (3, 4)),
    "told by a node": ("float[batch, width]", "p = MatMul(held, w)  next = Add(p, x)", (3, 4)),
}


@pytest.mark.parametrize("kind", STARTS)
def test_what_does_not_grow_starts_as_zeros(evaluator, rng, kind):
    declared, nodes, shape = STARTS[kind]
    text = f"g (float[batch, 4] x, {declared} held) => (y, next) {{ {nodes}  y = Tanh(next) }}"
    feeds = [{"x": normal(rng, 3, 4)} for _ in range(3)]
    follow(graph(text, w=normal(rng, 4, 4)), feeds, {"next": "held"}, held=np.zeros(shape, "f"))


def test_two_tensors_may_swap_and_one_may_have_a_default(backend):
    text = """g (float[1] a, float[1] b) => (y, c, d) {
        c = Identity(b)  d = Identity(a)  y = Sub(a, b) }"""
    state = load(graph(text, b=np.float32([5]))).start({"c": "a", "d": "b"})
    assert [state.run()["y"].item() for _ in range(3)] == [-5, 5, -5]


def test_only_a_first_run_feeds_what_is_carried(evaluator, rng):
    past = {name: normal(rng, 1, 2, 3, 16)[:, ::-1] for name in empty_past()}
    saved = {name: array.copy() for name, array in past.items()}
    (feed,) = tokens(rng, 2)
    state, _ = follow(decoder(), [feed | past, feed])
    assert all(np.array_equal(past[name], saved[name]) for name in past)
    with pytest.raises(ow.ArgumentError, match="only its first run may feed"):
        state.run(feed | past)
    state.reset()
    Peer(decoder(), state.carry, empty_past(3)).check(state, *tokens(rng, 2, batch=3))


@pytest.mark.full
def test_a_state_moves_between_devices(gpu, rng):
    state, peer = follow(decoder(), tokens(rng, 250), **empty_past())
    for device in ("eval", gpu, "eval"):
        ow.configure(device=device)
        peer.check(state, *tokens(rng, 2))


# ---- Refusals ----

LATE = """g (float[n, 16] x, int64[1] row, float[p, 16] past, float[1] sum) => (y, present, total) {
    present = Concat<axis = 0>(past, x)  total = Add(sum, huge)
    length = Shape<end = 1>(present)  places = Slice(table, zeros, length)
    placed = Add(present, places)
    rows = Gather(placed, row)  y = Add(rows, total) }"""


@pytest.mark.essential
def test_a_refused_run_leaves_the_state_as_it_was(backend, rng):
    model, carry = graph(LATE, table=normal(rng, 8, 16)), {"present": "past", "total": "sum"}
    state = load(model).start(carry)
    peer = Peer(model, carry, {"past": np.zeros((0, 16), "f"), "sum": np.zeros(1, "f")})
    for length in (2, 4, 6, 8):
        good = {"x": normal(rng, 2, 16), "row": np.int64([length - 1])}
        for error, bad in [
            (ow.SubscriptError, {"row": [length]}),
            (ow.ShapeError, {"x": normal(rng, 11 - length, 16)}),  # past the longest context
            (ow.DTypeError, {"x": np.zeros((1, 16))}),
        ]:
            with pytest.raises(error):
                state.run(good | {"x": normal(rng, 2, 16)} | bad)
        with pytest.raises(
            ow.ShapeError, match=r"output 'y' is f32\[3\], but must be f32\[1, 16\]"
        ):
            state.run(good, out={"y": np.empty(3, "f")})
        peer.check(state, good)


SLOW = """g (float[n] x, int64 count, float[p] past) => (y, present) {
    present = Concat<axis = 0>(past, x)
    y = Loop(count, "", present) <body = b (int64 i, bool go, a) => (bool on, c) {
        on = Identity(go)  c = Identity(a) }> }"""


def test_an_interrupted_run_leaves_it_too_and_keeps_others_out(tmp_path):
    onnx.save(graph(SLOW), tmp_path / "m.onnx")
    program = """if True:
        import os, signal, threading, opweld as ow
        signal.signal(signal.SIGINT, signal.default_int_handler)
        state = ow.load(os.environ["MODEL"]).start()
        state.run({"x": [1], "count": 0})
        def intrude():
            while True:
                try:
                    state.run({"x": b"", "count": 0})
                except ow.DTypeError:
                    continue
                except ow.ArgumentError as error:
                    print("another thread" in str(error))
                    return os.kill(os.getpid(), signal.SIGINT)
        threading.Timer(0.2, intrude).start()
        try:
            state.run({"x": [2], "count": 2**30})
        except KeyboardInterrupt:
            print(*state.run({"x": [3], "count": 0})["y"])"""
    printed = child.run(program, MODEL=tmp_path / "m.onnx", OPWELD_DEVICE="eval")
    assert printed.split() == ["True", "1.0", "3.0"]


def test_states_share_a_model_each_in_its_thread(rng):
    model, together = load(decoder()), threading.Barrier(4)

    def talk(feeds):
        state = model.start()
        peer = Peer(decoder(), state.carry, empty_past())
        together.wait()
        for feed in feeds:
            peer.check(state, feed)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(talk, [tokens(rng, 250, 2, 5, 2) for _ in range(4)]))


def test_a_state_runs_where_addresses_are_limited(tmp_path):
    text = """g (float[n, 4096] x, float[p, 4096] past) => (y, present) {
        present = Concat<axis = 0>(past, x)  y = ReduceSum<keepdims = 0>(present) }"""
    onnx.save(graph(text), tmp_path / "m.onnx")
    program = """if True:
        import os, resource, numpy as np, opweld as ow
        state = ow.load(os.environ["MODEL"]).start()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
        print(*(state.run({"x": np.ones((n, 4096), "f")})["y"] / 4096 for n in (1, 299)))"""
    assert child.run(program, MODEL=tmp_path / "m.onnx", OPWELD_DEVICE="eval").split() == [
        "1.0",
        "300.0",
    ]


@pytest.mark.parametrize(
    ("carry", "error", "message"),
    [
        (None, ow.ArgumentError, r"no output present\*"),
        ({"nxt": "held"}, ow.ArgumentError, "no output 'nxt'; did you mean next"),
        ({"next": "y"}, ow.ArgumentError, "no input 'y'"),
        ({"next": "held", "y": "held"}, ow.ArgumentError, "'held' is carried twice"),
        ({"next": "x"}, ow.DTypeError, "cannot carry 'next', which is f32, to 'x', which is i64"),
        ({"next": 3}, ow.ArgumentError, "3 is not the name"),
        (["next"], ow.ArgumentError, "must be a dict"),
    ],
)
def test_a_wrong_carry_is_refused(carry, error, message):
    text = "g (int64 x, float held) => (float y, float next) { y = Neg(held)  next = Abs(held) }"
    with pytest.raises(error, match=message):
        load(graph(text)).start(carry)


def test_carried_outputs_are_not_returned_and_a_state_keeps_its_model(evaluator, rng):
    state, (feed,) = load(decoder()).start(), tokens(rng, 2)
    assert repr(state) == "<opweld.State: (ids) -> (y)>"
    with pytest.raises(ow.ArgumentError, match="carries the output 'present.0.key'"):
        state.run(feed, outputs=["present.0.key"])
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(state)
    assert state.run(feed, outputs=[]) == {}
    _, peer = follow(decoder(), [feed], **empty_past())
    peer.check(state, feed)


def test_a_warmed_state_needs_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE", str(tmp_path))
    succeed(f"warm {DECODER} --carry present batch=1")
    program = """if True:
        import os, warnings, opweld as ow
        warnings.simplefilter("error")
        state = ow.load(os.environ["MODEL"]).start()
        for ids in ([3, 4], [7], [1] * 300):
            print(state.run({"input_ids": [ids], "attention_mask": [[1]]})["logits"].argmax())"""
    assert child.run(program, MODEL=DECODER, OPWELD_CC="none", OPWELD_CACHE=tmp_path).split() == [
        "7",
        "4",
        "4",
    ]


@pytest.mark.parametrize("kind", ["Concat", "copied"])
def test_the_prompt_leaves_the_steps_nothing_to_compile(tmp_path, rng, kind):
    ow.configure(cache=str(tmp_path))
    state, peer = follow(decoder(kind), tokens(rng, 5), **empty_past())
    compilations = ow.info()["compilations"]
    for feed in tokens(rng, 1, 1):
        peer.check(state, feed)
    assert ow.info()["compilations"] == compilations


def grouped(rng, attributes=""):
    """A model with a longest context of 8, and a function that makes its feeds."""
    text = """g (float[b, n, 128] qkv, int32[b] last, int32 total,
                 float[b, 2, p, w] past_key, float[b, 2, p, w] past_value)
        => (y, float[b, 2, t, w] present_key, float[b, 2, t, w] present_value) {
        y, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
            (qkv, "", "", past_key, past_value, last, total, cosines, sines) }"""
    text = text.replace("do_rotary = 1", f"do_rotary = 1 {attributes}")
    model = graph(text, cosines=normal(rng, 8, 8), sines=normal(rng, 8, 8))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))

    def feed(count, total):
        return {
            "qkv": normal(rng, 1, count, 128),
            "last": np.int32([total - 1]),
            "total": np.array(total, np.int32),
        }

    return model, feed


def test_grouped_query_attention_appends_in_place_up_to_its_longest_context(backend, rng):
    model, feed = grouped(rng)
    empty = np.zeros((1, 2, 0, 16), "f")
    state, peer = follow(model, [feed(5, 5), feed(1, 6)], past_key=empty, past_value=empty)
    for wrong in (feed(3, 9), feed(1, 7) | {"last": np.int32([-1])}):
        with pytest.raises(ow.Error):
            state.run(wrong)
    peer.check(state, feed(1, 7))
    peer.check(state, feed(1, 8))


@pytest.mark.parametrize("total", [4, 6])
def test_a_run_that_goes_back_overwrites_nothing_unless_it_succeeds(backend, rng, total):
    model, feed = grouped(rng)
    empty = np.zeros((1, 2, 0, 16), "f")
    state, peer = follow(model, [feed(5, 5)], past_key=empty, past_value=empty)
    with pytest.raises(ow.ShapeError, match="output 'y'"):
        state.run(feed(2, total), out={"y": np.empty(3, "f")})
    for feeds in (feed(1, 6), feed(2, total), feed(1, total + 1)):
        peer.check(state, feeds)


@pytest.mark.parametrize("room", [3, 5])
def test_a_sliding_cache_evicts_as_onnx_runtime_does_and_needs_no_buffer_in_a_state(
    backend, rng, room
):
    model, feed = grouped(rng, ", local_window_size = 3, sliding_window_cache = 1")
    loaded, step = load(model), room - 3 + 1
    state = loaded.start()
    held = dict.fromkeys(["past_key", "past_value"], np.full((1, 2, room, 16), 7, "f"))
    for count, total in [(4, 4), (1, 5), (2, 7), (1, 8)]:
        feeds = feed(count, total)
        y, *presents = run_on_peer(model, feeds | held)
        own_y, *own_presents = loaded.run(feeds | held).values()
        assert_close(own_y, y, 1e-4, 1e-5)
        assert_close(state.run(feeds)["y"], y, 1e-4, 1e-5)
        resident = min(range(total, 0, -step), key=lambda length: (length > room, -length))
        for own, present in zip(own_presents, presents, strict=True):
            assert own.shape == present.shape
            assert_close(own[:, :, :resident], present[:, :, :resident], 1e-4, 1e-5)
        held = dict(zip(held, presents, strict=True))
    with pytest.raises(ow.ShapeError, match="room for 2 tokens, but the window is 3"):
        loaded.run(feed(1, 1) | {name: past[:, :, :2] for name, past in held.items()})


WINDOWED = """g (float[1, n, 64] qkv, int64[1, total] mask,
        float[1, 1, p, 16] past_a, float[1, 1, p, 16] past_b,
        float[1, 1, {0}, 16] past_c, float[1, 1, {0}, 16] past_d)
    => (y, present_a, present_b, present_c, present_d) {{
    count = ReduceSum<keepdims = 0>(mask, ones)  less = Add(count, back)  last = Cast<to = 6>(less)
    length = Shape<start = 1>(mask)  all = Cast<to = 6>(length)
    u, present_a, present_b = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1>(qkv, "", "", past_a, past_b, last, all)
    v, present_c, present_d = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1, local_window_size = 2, sliding_window_cache = 1>
        (qkv, "", "", past_c, past_d, last, all)
    y = Add(u, v) }}"""


def windowed(length="window"):
    """As in ONNX Runtime's model builder, no name tells that the mask grows with the caches."""
    model = graph(WINDOWED.format(length))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.parametrize("length", ["window", 3])
def test_steps_of_windowed_attention_have_nothing_to_compile(tmp_path, rng, length):
    ow.configure(cache=str(tmp_path))
    state = load(windowed(length)).start()
    first = {f"past_{c}": np.zeros((1, 1, 3 * (c > "b"), 16), "f") for c in "abcd"}
    peer, compilations = Peer(windowed(length), state.carry, first), set()
    for count, total in [(5, 5), (1, 6), (1, 7)]:
        peer.check(state, {"qkv": normal(rng, 1, count, 64), "mask": np.ones((1, total), "i8")})
        compilations.add(ow.info()["compilations"])
    assert len(compilations) == 1


def test_caches_of_one_total_have_one_length_in_a_build(tmp_path):
    onnx.save(windowed(), tmp_path / "m.onnx")
    assert "window" not in succeed(f"build {tmp_path / 'm.onnx'} --carry present -o {tmp_path}")

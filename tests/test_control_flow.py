"""If, Loop, Scan, and shapes that depend on data: their results, their cost, and bad input."""

import itertools
import pickle
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnx
import pytest

import backends
import child
import opweld as ow
import tiny_models
from onnx_models import assert_close, parse, run_on_peer
from test_cli import find_command

NUMBERS = {"zero": 0, "one": 1, "zeros": [0], "ones": [1], "yes": True, "half": np.float32(0.5)}
KEEP_GOING = "again = Identity(go)"


def graph(text, **weights):
    return parse(text, **NUMBERS, **weights)


def load(model, **options):
    return ow.load(model.SerializeToString(), **options)


def loop(nodes, carried="float[?, ?]", rows="", condition=KEEP_GOING):
    """A Loop of `count` iterations, whose body makes `next` of `state`, and perhaps `row`."""
    outputs = f"bool again, {carried} next" + (f", {rows} row" if rows else "")
    return f"""Loop(count, yes, x) <body = b (int64 i, bool go, {carried} state) => ({outputs}) {{
        {nodes} {condition} }}>"""


def either(condition, then, otherwise):
    return f"""If({condition}) <then_branch = a () => (r) {{ r = {then} }},
        else_branch = b () => (r) {{ r = {otherwise} }}>"""


def agree(model, *feeds):
    loaded = load(model)
    for feed in feeds:
        for pair in zip(loaded.run(feed).values(), run_on_peer(model, feed), strict=True):
            assert_close(*pair, atol=1e-5)


def compilations():
    return ow.info()["compilations"]


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


# ---- Results ----

BODIES = {
    "product": "p = MatMul(state, w)  next = Tanh(p)",
    "growing": "end = Slice(state, back, far)  new = Sin(end)  next = Concat<axis = 0>(state, new)",
    "shrinking": "next = Slice(state, ones, far)",
    "transposed": "next = Transpose(state)",
    "counted": "f = Cast<to = 1>(i)  next = Add(state, f)",
    "captured": "next = Identity(x)",
    "filtered": """top = ReduceMax<keepdims = 0>(state, ones)  keep = Greater(top, half)
        kept = Compress<axis = 0>(state, keep)  next = Cos(kept)""",
    "branching": f"""odd = Mod(i, two)  c = Cast<to = 9>(odd)
        next = {either("c", "Neg(state)", "Sin(state)")}""",
    "nested": """next = Loop(i, yes, state) <body = c (int64 j, bool on, float[?, ?] s)
        => (bool more, float[?, ?] t) { t = Cos(s)  more = Identity(on) }>""",
}


def looping(body, rng):
    text = f"g (float[n, 8] x, int64 count) => (y) {{ y = {loop(BODIES[body])} }}"
    return graph(text, w=normal(rng, 8, 8) / 4, back=[-1], far=[2**62], two=2)


@pytest.mark.parametrize("body", BODIES)
def test_a_loop(body, backend, rng):
    sizes = [(3, 5), (1, 1), (4, 0), (0, 3), (2, -1), (7, 20)]
    agree(looping(body, rng), *({"x": normal(rng, n, 8), "count": np.array(k)} for n, k in sizes))


@pytest.mark.essential
def test_a_loop_that_data_ends_stacks_all_its_rows(backend):
    nodes = "next = Sub(state, half)  row = Mul(next, next)"
    condition = "top = ReduceMax<keepdims = 0>(next)  again = Greater(top, half)"
    body = loop(nodes, "float[2]", "float[2]", condition)
    model = graph(f"g (float[2] x, int64 count) => (y, rows) {{ y, rows = {body} }}")
    cases = [(0, 9), (8, 99), (8.5, 99), (9, 99), (40, 2**63 - 1), (40, 33), (5, 0)]
    agree(model, *({"x": np.float32([top, -1]), "count": np.array(k)} for top, k in cases))


SCAN = """g (float[k] start, float[k, n] x) => (total, sums) {
    total, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[k] s, float[k] column) => (float[k] t, float[k] row) {
            t = Add(s, column)  row = Identity(t) }> }"""


def test_a_scan_of_any_size_even_where_onnx_runtime_crashes(backend, rng):
    model = load(graph(SCAN))
    for k, n in [(3, 5), (1, 1), (0, 4), (2, 40), (3, 0), (0, 0)]:
        start, x = normal(rng, k), normal(rng, k, n)
        total, sums = model.run({"start": start, "x": x}).values()
        assert_close(total, start + x.sum(1), atol=1e-5)
        assert_close(sums, start[:, None] + x[:, ::-1].cumsum(1)[:, ::-1], atol=1e-5)


def test_a_loop_with_no_iteration_need_not_declare_its_rows(evaluator):
    model = graph("""g (float[3] x, int64 count) => (rows) {
        rows = Loop(count, yes) <body = b (int64 i, bool go) => (again, row) {
            again = Identity(go)  row = Neg(x) }> }""")
    agree(model, *({"x": np.ones(3, "f"), "count": np.array(count)} for count in (0, 2)))


def test_positions_that_no_row_reads_or_that_wrap_are_not_refused(evaluator, rng):
    model = graph(
        """g (float[b, n] x) => (y) { s = Shape(x)  n = Gather(s, one)  r = Range(zero, n, one)
            all = Expand(r, s)  y = Gather(table, all) }""",
        table=normal(rng, 4),
    )
    agree(model, {"x": normal(rng, 0, 9)}, {"x": normal(rng, 2, 4)})
    model = graph(
        """g (float[n] x) => (y) { n = Size(x)  r = Range(zero, n, one)  low = Cast<to = 2>(r)
            ids = Cast<to = 7>(low)  y = Gather(table, ids) }""",
        table=normal(rng, 256),
    )
    agree(model, {"x": normal(rng, 300)})


# ---- Plans and memory ----


@pytest.mark.parametrize("body", ["product", "growing", "counted", "branching", "nested"])
def test_a_long_loop_has_no_more_kernels_than_a_short_one(body, rng):
    model, x = load(looping(body, rng)), normal(rng, 3, 8)
    short, before = model.profile({"x": x, "count": 6}), compilations()
    assert len(model.profile({"x": x, "count": 600})) == len(short) < 12
    assert compilations() == before


CONDITIONS = {
    "flags": "c{i} = Gather(flags, k{i})",
    "numbers": "n{i} = Gather(numbers, k{i})  c{i} = Greater(n{i}, zero)",
    "sizes": "n{i} = Size(z{i})  c{i} = Greater(n{i}, two)",
}
SIDES = {
    "tensors": ("Sin(x{i})", "Cos(x{i})", "x{j} = Identity(y{i})  t{j} = Identity(t{i})"),
    "numbers": (
        *("Identity(one)", "Identity(zero)"),
        "x{j} = Sin(x{i})  d{i} = Add(t{i}, t{i})  t{j} = Add(d{i}, y{i})",
    ),
}


@pytest.mark.parametrize(
    ("condition", "sides"),
    [
        pytest.param(*pair, marks=[pytest.mark.full] * (pair != ("flags", "numbers")))
        for pair in itertools.product(CONDITIONS, SIDES)
    ],
)
def test_plans_do_not_double_with_each_branch(condition, sides, rng, tmp_path):
    """Any planning would make the cache's folder again."""
    *arms, after = SIDES[sides]
    nodes = [
        CONDITIONS[condition].format(i=i)
        + f"  y{i} = {either(f'c{i}', *(arm.format(i=i) for arm in arms))} "
        + after.format(i=i, j=i + 1)
        for i in range(20)
    ]
    ports = ", ".join(f"float[m{i}] z{i}" for i in range(20))
    model = graph(
        f"""g (float[4] x0, bool[20] flags, int64[20] numbers, {ports}) => (x20, t20) {{
            {" ".join(nodes)} }}""",
        **{f"k{i}": i for i in range(20)},
        t0=0,
        two=2,
    )

    def draw():
        flags = rng.random(20) < 0.5
        sized = {f"z{i}": np.zeros(2 + flag, "f") for i, flag in enumerate(flags)}
        return {"x0": normal(rng, 4), "flags": flags, "numbers": flags * 1, **sized}

    ow.configure(cache=tmp_path / "cache")
    loaded = load(model)
    for _ in range(120):
        loaded.run(draw())
    (tmp_path / "cache").rename(tmp_path / "gone")
    for feed in [draw() for _ in range(10)]:
        for pair in zip(loaded.run(feed).values(), run_on_peer(model, feed), strict=True):
            assert_close(*pair)
    assert not (tmp_path / "cache").exists()


PEAK = """
    def peak_megabytes():
        return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
"""


def test_memory_stays_flat_over_a_million_iterations(rng, tmp_path):
    onnx.save(looping("branching", rng), tmp_path / "m.onnx")
    program = f"""{PEAK}
    model, x = ow.load(os.environ["MODEL"]), np.ones((2, 8), "f")
    model.run({{"x": x, "count": 10}})
    before = peak_megabytes()
    model.run({{"x": x, "count": 10**6}})
    print(peak_megabytes() - before)"""
    assert int(child.run(program, MODEL=tmp_path / "m.onnx")) < 3


def test_variants_and_regions_share_a_packed_weight(tmp_path):
    body = loop("next = MatMul(state, w)").replace("yes, x", "yes, b")
    text = f"""g (float[n, 2048] x, bool flag, int64 count) => (y) {{
        a = MatMul(x, w)  b = {either("flag", "MatMul(a, w)", "Neg(a)")}  y = {body} }}"""
    onnx.save(graph(text, w=np.eye(2048, dtype="f")), tmp_path / "m.onnx")  # 16 MB
    program = f"""{PEAK}
    model, x = ow.load(os.environ["MODEL"]), np.ones((5, 2048), "f")
    model.run({{"x": x, "flag": False, "count": 0}})
    before = peak_megabytes()
    for flag, rows in (True, 5), (False, 1), (True, 1), (True, 0):
        y = model.run({{"x": x[:rows], "flag": flag, "count": 3}})["y"]
        assert (y == (1 if flag else -1)).all()
    print(peak_megabytes() - before)"""
    assert int(child.run(program, MODEL=tmp_path / "m.onnx")) < 12


def test_an_unrelated_nonzero_leaves_a_bert_s_kernels_as_they_were(rng):
    model = tiny_models.load("minilm")
    feed = tiny_models.draw_feed(model, rng, 2, 19)
    plain, before = load(model).profile(feed), compilations()
    model.graph.node.insert(0, onnx.helper.make_node("NonZero", ["attention_mask"], ["places"]))
    model.graph.output.append(onnx.ValueInfoProto(name="places"))
    assert len(load(model).profile(feed)) <= len(plain) + 4
    assert compilations() <= before + 4


def chain(link, count):
    nodes = " ".join(link.format(i=i, j=i + 1) for i in range(count))
    return graph(f"g (float[n] x0) => (x{count}) {{ {nodes} }}")


@pytest.mark.parametrize(
    ("link", "count"),
    [
        ("x{j} = Neg(x{i})", 10_000),
        pytest.param("x{j} = Neg(x{i})", 100_000, marks=pytest.mark.full),
        ("p{i} = NonZero(x{i})  q{i} = Squeeze(p{i}, zeros)  x{j} = Gather(x{i}, q{i})", 1000),
    ],
    ids=["long", "very long", "of NonZero"],
)
def test_a_long_graph_costs_about_linear_time(link, count, evaluator):
    def seconds(count):
        source, start = chain(link, count).SerializeToString(), time.process_time()
        (y,) = ow.load(source).run({"x0": np.float32([1, 2, 3])}).values()
        assert y.tolist() == [1, 2, 3]
        return time.process_time() - start

    short = min(seconds(count // 10) for _ in range(3))
    assert any(seconds(count) < 40 * short for _ in range(3))  # the square would give 100


def test_many_threads_take_their_own_ways_through_one_model(rng):
    model = looping("filtered", rng)
    feeds = [{"x": normal(rng, n % 9, 8), "count": np.array(n % 5)} for n in range(45)]
    alone = list(map(load(model).run, feeds))
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(load(model).run, feeds * 10)), alone * 10)


# ---- Bad input ----

ENDLESS = f"g (float[1, 1] x, int64 count) => (y) {{ y = {loop('next = Cos(state)')} }}"


@pytest.mark.parametrize("device", ["cpu", "eval"])
def test_ctrl_c_stops_a_loop_in_python(device, tmp_path):
    onnx.save(graph(ENDLESS.replace("Loop(count,", "Loop(,")), tmp_path / "endless.onnx")
    program = """
    import signal, threading
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model = ow.load(os.environ["MODEL"])
    for _ in range(2):
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            model.run({"x": np.ones((1, 1), "f"), "count": 0})
        except KeyboardInterrupt:
            print("stopped")"""
    printed = child.run(program, MODEL=tmp_path / "endless.onnx", OPWELD_DEVICE=device)
    assert printed.split() == ["stopped"] * 2


def test_ctrl_c_stops_a_loop_on_the_command_line(tmp_path):
    onnx.save(graph(ENDLESS), tmp_path / "m.onnx")
    command = [find_command(), "run", tmp_path / "m.onnx", "x=[[1]]"]
    subprocess.run([*command, "count=5"], check=True, stdout=subprocess.DEVNULL)
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell may have ignored it
    process = subprocess.Popen([*command, f"count={2**62}"], preexec_fn=heed)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    process.send_signal(signal.SIGINT)
    try:
        assert process.wait(child.HANG_SECONDS) == -signal.SIGINT
    finally:
        process.kill()


TOO_MANY = {
    "Range": "y = Range(zero, count, one)",
    "Expand": "n = Unsqueeze(count, zeros)  y = Expand(x, n)",
    "ConstantOfShape": "n = Unsqueeze(count, zeros)  y = ConstantOfShape(n)",
    "Tile": "n = Unsqueeze(count, zeros)  y = Tile(x, n)",
    "squared": "n = Expand(count, twice)  y = Expand(x, n)",
    "within": "n = Expand(count, twice)  y = Expand(x, n)  s = Softmax<axis = 0>(y)",
    "Loop": f"z, y = {loop('next = Neg(state)  row = Cos(state)', 'float[1]', 'float[1]')}",
}


@pytest.mark.parametrize("kind", TOO_MANY)
def test_a_count_that_is_too_large_is_an_error_that_names_the_node(kind, backend):
    output = "s" if kind == "within" else "y"
    text = f"g (float[1] x, int64 given) => ({output}) {{ count = Abs(given)  {TOO_MANY[kind]} }}"
    model, x = load(graph(text, twice=[2])), np.ones(1, "f")
    counts = [2**45, 2**61, 2**63 - 1] + [2**23, 2**31 - 2, 2**32] * (kind in ("squared", "within"))
    for count in counts:
        with pytest.raises((ow.Error, MemoryError), match=f"node that gives '[{output}yz]'"):
            model.run({"x": x, "given": count})
    assert len(model.run({"x": x, "given": 3})[output]) == 3


def test_results_that_fit_only_one_at_a_time_are_refused(tmp_path):
    """The limit on addresses keeps a failure of this test from filling the machine."""
    text = "g (uint8[1] x, int64[1] n) => (y, z) { y = Expand(x, n)  z = Add(y, y) }"
    onnx.save(graph(text), tmp_path / "m.onnx")
    program = """
    import resource
    fields = dict(line.split()[:2] for line in open("/proc/meminfo"))
    memory = (int(fields["MemTotal:"]) + int(fields["SwapTotal:"])) << 10
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    try:
        ow.load(os.environ["MODEL"]).run({"x": [1], "n": [memory * 2 // 3]})
    except (ow.Error, MemoryError) as error:
        print(error)"""
    printed = child.run(program, MODEL=tmp_path / "m.onnx")
    assert printed.startswith("the node that gives 'y': out of memory") and "at once" in printed


def test_where_data_decides_the_error_names_the_node(backend):
    text = """g (float[n] x) => (y) { p = NonZero(x)  f = Cast<to = 1>(p)  y = Add(f, w) }"""
    model = load(graph(text, w=np.ones(3, "f")))
    with pytest.raises(ow.ShapeError, match=r"^the Add node that gives 'y': .*\[1, 2\] and \[3\]"):
        model.run({"x": np.float32([1, 0, 1])})


POSITIONS = "n = Size(x)  r = Range(zero, n, one)  rows = Gather(table, r)"
BEFORE = {
    "NonZero": "p = NonZero(x)  f = Cast<to = 1>(p)  t = ReduceSum<keepdims = 0>(f)",
    "If": f"""s = ReduceSum<keepdims = 0>(x)  c = Less(s, half)
        t = {either("c", "Neg(s)", "Sin(s)")}""",
    "Loop": f"z = {loop('next = Cos(state)', 'float[n]')}  t = ReduceSum<keepdims = 0>(z)",
}
LATER = {
    "positions": POSITIONS,
    "slice": "n = Shape(x)  part = Slice(table, zeros, n)  rows = Add(part, x)",
    "branch": f"""rows = If(flag) <else_branch = b () => (other) {{ other = Neg(x) }},
        then_branch = a () => (own) {{ {POSITIONS.replace("rows", "own")} }}>""",
}


@pytest.mark.parametrize(("before", "later"), list(itertools.product(BEFORE, LATER)))
def test_a_size_that_a_later_region_refuses_compiles_nothing(before, later, rng, tmp_path):
    ow.configure(cache=tmp_path)
    text = f"""g (float[length] x, bool flag) => (y) {{
        {BEFORE[before]}  {LATER[later]}  y = Add(rows, t)  dead = Reshape(x, ones) }}"""
    model, compiled = load(graph(text, table=normal(rng, 8), count=2)), compilations()
    for _ in range(2):  # with no plan, and then with those of a good size
        with pytest.raises(ow.Error, match=r"^length must be at most 8, but is 9: .* node"):
            model.run({"x": normal(rng, 9), "flag": True})
        assert compilations() == compiled
        ow.configure(device="eval")
        assert model.run({"x": normal(rng, 8), "flag": True})["y"].shape == (8,)
    if later == "branch":
        assert model.run({"x": normal(rng, 9), "flag": False})["y"].shape == (9,)


# ---- Seeds ----

NOISY_LOOP = loop("next = Neg(state)  row = RandomUniformLike(state)", "float[n]", "float[n]")
NOISY = f"""g (float[n] x, int64 count) => (first, own, y, rows) {{
    first = RandomNormalLike(x)  own = RandomNormalLike<seed = 7.0>(x)
    y, rows = {NOISY_LOOP} }}"""


def draw(model, length=50):
    return model.run({"x": np.zeros(length, "f"), "count": 20})


def test_runs_and_iterations_differ_and_a_seed_repeats_them(backend):
    def runs(**seed):
        return [draw(model) for model in [load(graph(NOISY), **seed)] * 2]

    seeded = runs(seed=1)
    np.testing.assert_equal(runs(seed=1), seeded)
    every = [*seeded, *runs(seed=2), *runs(), *runs()]
    rows = [row.tobytes() for each in every for row in (each["first"], *each["rows"])]
    assert len(set(rows)) == len(rows)
    assert len({each["own"].tobytes() for each in every}) == 1


def test_a_seed_gives_the_same_on_any_number_of_threads():
    runs = [draw(load(graph(NOISY), seed=3), 100_000) for _ in backends.each_thread_count()]
    np.testing.assert_equal(runs[1:], runs[:-1])


def test_a_pickle_starts_again_from_the_seed(evaluator):
    model = load(graph(NOISY), seed=2**64 - 1)
    first = draw(model)
    np.testing.assert_equal(draw(pickle.loads(pickle.dumps(model))), first)
    unseeded = pickle.dumps(load(graph(NOISY)))
    assert (draw(pickle.loads(unseeded))["first"] != draw(pickle.loads(unseeded))["first"]).all()


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "1"])
def test_a_bad_seed(seed):
    with pytest.raises(ow.ArgumentError, match="the seed must be an integer"):
        load(graph(NOISY), seed=seed)

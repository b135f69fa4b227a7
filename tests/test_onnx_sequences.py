"""Sequences and optionals, against ONNX Runtime. ONNX's own cases are in test_onnx_nodes.py."""

import random

import numpy as np
import onnx
import pytest

import opweld as ow
from onnx_folding import fold
from onnx_models import assert_close, parse, run, run_on_peer
from test_cli import launch, succeed
from test_standalone import Program

NUMBERS = {
    **{name: np.int64(value) for value, name in enumerate(["zero", "one", "two", "three"])},
    **{"last": np.int64(-1), "first_axis": np.int64([0]), "second_axis": np.int64([1])},
    "yes": np.array(True),
}


def model_of(graph, **weights):
    return parse(graph, **NUMBERS, **weights)


def values(*shape, dtype="f4"):
    return (np.random.default_rng(shape).normal(size=shape) * 10).astype(dtype)


def check(model, *all_feeds):
    """It runs as on ONNX Runtime, and so does its folded form."""
    loaded, folded = ow.load(model.SerializeToString()), fold(model).model
    for feeds in all_feeds:
        expected = run_on_peer(model, feeds)
        assert_close(list(loaded.run(feeds).values()), expected, atol=1e-4)
        assert_close(run_on_peer(folded, feeds), expected, atol=1e-4)


def loop(carried, count, first, body):
    """A Loop that carries sequences of floats. For each name s, the body makes s_next of s_now."""
    names = carried.split()
    inputs = ", ".join(f"seq(float[]) {name}_now" for name in names)
    outputs = ", ".join(f"seq(float[]) {name}_next" for name in names)
    tag = names[0]
    return f"""{", ".join(names)} = Loop({count}, yes, {first}) <body = g (
        int64 {tag}_i, bool {tag}_go, {inputs}) => (bool {tag}_on, {outputs}) {{
        {tag}_on = Identity({tag}_go) {body} }}>"""


def appending(element):
    """Of x: f32[n, 3], it makes s from n elements. Each is `e`, from the counter `s_i`."""
    body = f"{element} s_next = SequenceInsert(s_now, e)"
    return f"""shape = Shape(x) n = Gather(shape, zero) empty = SequenceEmpty()
        {loop("s", "n", "empty", body)}"""


ROW = "e = Gather(x, s_i)"
FIRST_ROWS = "end = Unsqueeze(s_i, first_axis) e = Slice(x, first_axis, end)"
FIRST_COLUMNS = f"{FIRST_ROWS.replace('e = ', 'rows = ')} e = Transpose(rows)"

# ---- Splitting, and taking apart ----


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("split", ["", ", one", ", three"])
def test_splitting_a_free_extent(backend, axis, split):
    model = model_of(f"""g (float[a, b, c] x) => (head, tail, count, whole) {{
        s = SplitToSequence<axis = {axis}, keepdims = {int(bool(split))}>(x{split})
        head = SequenceAt(s, zero) tail = SequenceAt(s, last) count = SequenceLength(s)
        whole = ConcatFromSequence<axis = {axis}>(s) }}""")
    check(model, *({"x": values(*shape)} for shape in [(7, 5, 4), (6, 3, 9), (2, 1, 1)]))


def test_a_part_may_be_longer_than_any_tensor(backend):
    graph = "g (float[n, 2] x, int64 k) => (seq(float[]) y) { y = SplitToSequence(x, k) }"
    ((y,),) = run(parse(graph), {"x": values(3, 2), "k": np.array(2**63 - 1)})
    assert_close(y, values(3, 2))


@pytest.mark.parametrize("axis", [0, 1])
def test_an_empty_tensor_of_any_extents_can_be_joined(backend, axis):
    graph = f"g (seq(float[]) s) => (y) {{ y = ConcatFromSequence<axis = {axis}>(s) }}"
    none, x = values(0, 0), values(2, 3)
    for tensors in [none, x, -x], [x, none, -x], [none, none, x, none], [none, none]:
        expected = np.concatenate([t for t in tensors if t.size] or [none], axis)
        assert_close(run(parse(graph), {"s": tensors})[0], expected)
    for tensors in [none, x, values(3, 2)], [none, values(2, 3, 1)], [x, values(0)]:
        with pytest.raises(ow.Error, match="cannot be joined"):
            run(parse(graph), {"s": tensors})


def test_keepdims_counts_beside_a_split_of_one(evaluator):
    graph = """g (float[4, 3] x) => (y) {
        s = SplitToSequence<keepdims = 0>(x, one) y = SequenceAt(s, one) }"""
    check(model_of(graph), {"x": values(4, 3)})


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("count", ["3", "n"])
def test_splitting_by_fed_lengths(backend, axis, count):
    model = model_of(f"""g (float[a, b, 2] x, int64[{count}] lengths, int64 at) => (y, whole) {{
        s = SplitToSequence<axis = {axis}>(x, lengths) y = SequenceAt(s, at)
        rest = SequenceErase(s, at) again = SequenceInsert(rest, y)
        whole = ConcatFromSequence<axis = {axis}>(again) }}""")
    cases = [([1, 2, 3], 1), ([2, 0, 4], -2), ([3, 2, 1], 0)]
    x = values(6, 6, 2)
    check(model, *({"x": x, "lengths": np.int64(a), "at": np.array(b)} for a, b in cases))


def test_splitting_by_a_fill_is_a_view(backend):
    model = model_of("""g (float[3, n] x) => (y) { n = Shape<start = 1>(x)
        ones = ConstantOfShape<value = int64[1] {1}>(n)
        s = SplitToSequence<axis = 1>(x, ones) y = SequenceAt(s, last) }""")
    check(model, {"x": values(3, 9)})
    assert len(ow.load(model.SerializeToString()).profile({"x": values(3, 9)})) == 1


def test_a_list_of_fixed_length_is_one_kernel():
    model = model_of("""g (float[n, 12] x) => (y) {
        s = SplitToSequence<axis = 1>(x, three) a = SequenceAt(s, one) b = SequenceAt(s, last)
        t = SequenceConstruct(a, b) c = SequenceAt(t, zero) d = SequenceAt(t, one)
        y = Mul(c, d) }""")
    loaded, x = ow.load(model.SerializeToString()), values(5, 12)
    assert len(loaded.profile({"x": x})) == 1
    assert_close(loaded.run({"x": x})["y"], x[:, 3:6] * x[:, 9:])


# ---- Loops ----


@pytest.mark.parametrize(
    "element, join",
    [
        (ROW, "axis = 0"),
        (ROW, "axis = -1, new_axis = 1"),
        (FIRST_ROWS, "axis = 0"),
        (FIRST_COLUMNS, "axis = 1"),
    ],
)
def test_appending_in_a_loop(backend, element, join):
    graph = f"g (float[n, 3] x) => (y) {{ {appending(element)} y = ConcatFromSequence<{join}>(s) }}"
    check(model_of(graph), *({"x": values(n, 3)} for n in (1, 2, 37)))


@pytest.mark.parametrize("element", [ROW, "k = Mod(s_i, three) " + FIRST_ROWS.replace("s_i", "k")])
def test_appending_takes_linear_work_and_no_new_plans(element):
    graph = f"""g (float[n, 3] x) => (y) {{
        {appending(element)} y = ConcatFromSequence<axis = 0>(s) }}"""
    model = ow.load(model_of(graph).SerializeToString())

    def work(n):
        rows = model.profile({"x": values(n, 3)})
        return sum(row.bytes for row in rows), len(rows)

    (short, _), (long, kernels) = work(500), work(8000)
    assert 8 * short < long < 24 * short
    assert kernels < 40


def test_sequences_that_share_memory_do_not_overwrite_each_other(backend):
    both = """e1 = Gather(x, a_i) e2 = Neg(e1)
        a_next = SequenceInsert(a_now, e1) b_next = SequenceInsert(b_now, e2)"""
    popped = """e3 = SequenceAt(c_now, last) shorter = SequenceErase(c_now) e4 = Exp(e3)
        c_next = SequenceInsert(shorter, e4)"""
    joins = " ".join(f"y{name} = ConcatFromSequence<axis = 0>({name})" for name in "sabc")
    model = model_of(f"""g (float[n, 3] x) => (ys, ya, yb, yc) {{ {appending(ROW)}
        {loop("a b", "two", "s, s", both)} {loop("c", "one", "s", popped)} {joins} }}""")
    check(model, {"x": values(5, 3) / 10}, {"x": values(8, 3) / 10})


@pytest.mark.parametrize("start", ["t_now", "s"])
def test_an_inner_loop_appends_to_an_outer_sequence(backend, start):
    inner = "k = Add(t_i, u_i) e1 = Gather(x, k) u_next = SequenceInsert(u_now, e1)"
    outer = f"""{loop("u", "two", start, inner)} t_next = Identity(u)
        e2 = ConcatFromSequence<axis = 0>(t_now) v_next = SequenceInsert(v_now, e2)"""
    model = model_of(f"""g (float[n, 3] x) => (y, z) {{ {appending(ROW)}
        {loop("t v", "three", "s, empty", outer)}
        y = ConcatFromSequence<axis = 0>(t) z = ConcatFromSequence<axis = 0>(v) }}""")
    check(model, {"x": values(5, 3)})


def test_an_element_that_grows_in_a_loop_needs_no_plan_for_each_size(evaluator):
    body = """e = SequenceAt(s_now, zero) longer = Concat<axis = 0>(e, x)
        s_next = SequenceConstruct(longer)"""
    model = model_of(f"""g (float[2] x, int64 n) => (y) {{ start = SequenceConstruct(x)
        {loop("s", "n", "start", body)} y = SequenceAt(s, zero) }}""")
    loaded, feeds = ow.load(model.SerializeToString()), {"x": values(2), "n": np.array(200)}
    check(model, feeds)
    assert len(loaded.profile(feeds)) < 20


def test_a_loop_reads_a_list_of_mixed_ranks(backend):
    body = """e = SequenceAt(list, s_i) flat = Flatten<axis = 0>(e)
        s_next = SequenceInsert(s_now, flat, zero)"""
    model = model_of(f"""g (float[n, 3] a, float b, float[2] c) => (y) {{
        list = SequenceConstruct(a, b, c) empty = SequenceEmpty()
        {loop("s", "three", "empty", body)} y = ConcatFromSequence<axis = 1>(s) }}""")
    check(model, {"a": values(4, 3), "b": np.array(2, "f4"), "c": values(2)})


def random_statements(chance, names, tag, depth):
    """Nodes that make further sequences of those in `names`, and add their names. None is empty,
    and every tensor has 3 columns."""
    nodes = []
    for number in range(chance.randint(1, 3)):
        s, other, t = chance.choice(names), chance.choice(names), f"{tag}{number}"
        at = chance.choice(["zero", "last", f"{t}_at"])
        nodes.append(f"{t}_n = SequenceLength({s}) {t}_at = Mod({tag}_i, {t}_n)")
        nodes.append(f"{t}_a = SequenceAt({s}, {at}) {t}_e = Add({t}_a, shift)")
        kind = chance.choice(["append", "append", "insert", "replace", "longer", "loop", "if"])
        if kind == "loop" and depth:
            own = f"{t}x", f"{t}y"
            inner = [*names, *(f"{name}_now" for name in own * 2)]
            body = random_statements(chance, inner, own[0], depth - 1)
            body += "".join(f" {name}_next = Identity({chance.choice(inner[-3:])})" for name in own)
            nodes.append(loop(" ".join(own), "count", f"{s}, {other}", body))
            names += own
            continue
        nodes.append(
            {
                "insert": f"{t} = SequenceInsert({other}, {t}_e, last)",
                "replace": f"{t}_r = SequenceErase({s}, {at}) {t} = SequenceInsert({t}_r, {t}_e)",
                "longer": f"""{t}_l = Concat<axis = 0>({t}_e, x)
                    {t} = SequenceInsert({other}, {t}_l)""",
                "if": f"""{t}_c = Less({t}_at, one) {t} = If({t}_c) <
                    then_branch = a () => ({t}_y) {{ {t}_y = SequenceInsert({other}, {t}_e) }},
                    else_branch = b () => ({t}_z) {{ {t}_z = Identity({s}) }}>""",
            }.get(kind, f"{t} = SequenceInsert({other}, {t}_e)")
        )
        names.append(t)
    return " ".join(nodes)


def check_random_program(seed):
    chance, names = random.Random(seed), ["p_now", "q_now", "start"]
    body = random_statements(chance, names, "p", 1)
    body += f" p_next = Identity({names[-1]}) q_next = Identity({chance.choice(names)})"
    model = model_of(
        f"""g (float[n, 3] x, int64 count) => (seq(float[]) p, seq(float[]) q) {{
        start = SplitToSequence(x, {chance.choice(["one", "two"])})
        {loop("p q", "three", "start, start", body)} }}""",
        shift=np.float32(0.25),
    )
    feeds = {"x": values(4, 3), "count": np.array(3)}
    assert_close(run(model, feeds), run_on_peer(model, feeds))


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_in_loops(evaluator, seed):
    check_random_program(seed)


def test_a_standalone_build_appends_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of(f"""g (float[n, 3] x) => (y) {{
        {appending(FIRST_ROWS)} y = ConcatFromSequence<axis = 0>(s) }}""")
    onnx.save(model, "model.onnx")
    program = Program("model.onnx")
    for x in (values(1, 3), values(40, 3)):
        assert_close(program.run([len(x)], x), run_on_peer(model, {"x": x}))


# ---- Inputs and outputs ----


@pytest.mark.parametrize("seed", range(8))
def test_random_edits_agree_with_a_list(evaluator, seed):
    chance = random.Random(seed)
    shapes = [(), (0, 2), (3,), (2, 2), (1, 2, 3)][seed % 2 * 3 :]
    fed = [values(*chance.choice(shapes)) + i for i in range(seed)]
    feeds, model, nodes = {"s0": fed}, list(fed), []
    for step in range(6):
        erases = model and chance.random() < 0.4
        at = chance.randrange(-len(model), len(model) + (not erases))
        feeds[f"p{step}"] = np.array(at)
        if erases:
            del model[at]
            nodes.append(f"s{step + 1} = SequenceErase(s{step}, p{step})")
        else:
            feeds[f"t{step}"] = np.asarray(values(*chance.choice(shapes)) - step)
            model.insert(at, feeds[f"t{step}"])
            nodes.append(f"s{step + 1} = SequenceInsert(s{step}, t{step}, p{step})")
    ports = ", ".join(["seq(float[]) s0", *[*feeds][1:]])
    graph = f"g ({ports}) => (seq(float[]) s6) {{ {' '.join(nodes)} }}"
    assert_close(run(parse(graph), feeds)[0], list(map(np.asarray, model)))


@pytest.mark.parametrize("dtype", ["float16", "bool", "int8", "double", "bfloat16", "int4"])
def test_the_types_of_elements(backend, dtype):
    model = model_of(f"""g (seq({dtype}[]) s) => (seq({dtype}[]) t) {{
        t = SequenceMap<body = b (e) => (f) {{ f = Transpose(e) }}>(s) }}""")
    kind = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, dtype.upper()))
    fed = [(values(n, 3) % 5).astype(kind) for n in (2, 1, 4)]
    assert_close(run(model, {"s": fed})[0], [array.T for array in fed])
    assert run(model, {"s": []}) == [[]]


OPTIONALS = """g (optional(float[n]) x, optional(seq(float[])) s)
        => (optional(float[n]) y, optional(seq(float[])) t, bool has) {
    has = OptionalHasElement(x) t = Identity(s)
    y = If(has) <then_branch = a () => (optional(float[n]) some) {
        e = OptionalGetElement(x) f = Neg(e) some = Optional(f) },
        else_branch = b () => (optional(float[n]) none) { none = Optional<type = float[n]>() }> }"""


def test_optionals_are_none_or_left_out(backend):
    model, x = ow.load(parse(OPTIONALS).SerializeToString()), values(3)
    assert_close([*model.run({"x": x, "s": []}).values()], [-x, [], np.array(True)])
    assert_close([*model.run({"x": None, "s": [x]}).values()], [None, [x], np.array(False)])
    assert model.run({}, outputs=["t"]) == {"t": None}
    assert model.inputs[1] == ("s", "optional(seq(f32))", None, False)


def test_the_session_describes_them_as_onnx_runtime_does(evaluator):
    import onnxruntime

    import opweld.ort

    source, feeds = (
        parse(OPTIONALS).SerializeToString(),
        {"x": None, "s": [values(2), values(1, 3)]},
    )
    ours, theirs = (api.InferenceSession(source) for api in (opweld.ort, onnxruntime))
    for ask in ("get_inputs", "get_outputs"):
        found, wanted = ([(p.name, p.type) for p in getattr(s, ask)()] for s in (ours, theirs))
        assert found == wanted
    assert_close(ours.run(["t", "y"], feeds), theirs.run(["t", "y"], feeds))


def test_the_command_takes_a_sequence_as_two_tensors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = "g (seq(float[]) s) => (seq(float[]) t) { t = SequenceErase(s, zero) }"
    onnx.save(model_of(graph), "model.onnx")
    printed = succeed("run model.onnx s=[1,2,3] s.shapes=[[-1],[2]]")
    assert printed.split() == "t: f32[2] [2, 3] t.shapes: i64[1, 1] [[2]]".split()
    assert "do not add up" in launch("run model.onnx s=[1,2,3] s.shapes=[[4]]").stderr
    assert "must be f32[?]" in launch("run model.onnx s=[[1,2,3]] s.shapes=[[3]]").stderr
    assert "must be i64[?, ?]" in launch("run model.onnx s=[1,2,3] s.shapes=[3]").stderr


def test_folding_leaves_sequences_but_knows_a_length(evaluator):
    mapped = "SequenceMap<body = b (e) => (f) { f = Mul(e, factor) }>"
    model = model_of(
        f"""g (float[2] x) => (y, count) {{ factor = Identity(x)
        s = SplitToSequence(w) t = {mapped}(s) y = ConcatFromSequence<axis = 0>(t)
        count = SequenceLength(s) }}""",
        w=values(3, 2),
    )
    assert fold(model).ops == "SplitToSequence SequenceMap ConcatFromSequence"
    assert fold(model).weights["count"] == 3
    assert_close(run(fold(model).model, {"x": values(2)})[0], values(3, 2) * values(2))


# ---- Errors ----


@pytest.mark.parametrize("at", [3, -4, 2**31, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("node", ["SequenceAt(s, at)", "SequenceErase(s, at)"])
@pytest.mark.parametrize("source", ["SplitToSequence(x)", "Identity(fed)"])
def test_a_position_outside_is_an_error(evaluator, source, node, at):
    kind = "seq(float[])" if "Erase" in node else ""
    graph = (
        f"g (float[n] x, seq(float[]) fed, int64 at) => ({kind} y) {{ s = {source} y = {node} }}"
    )
    feeds = {"x": values(3), "fed": [values(2)] * 3, "at": np.array(at)}
    with pytest.raises(IndexError, match=f"position {at} is outside a sequence of length 3"):
        run(parse(graph), feeds)


@pytest.mark.parametrize(
    "nodes, message",
    [
        ("t = SequenceInsert(s, x, three) y = SequenceLength(t)", "position 3 is outside"),
        ("t = SequenceEmpty() y = SequenceAt(t, zero)", "a sequence of length 0"),
        ("t = SequenceEmpty() u = SequenceErase(t) y = SequenceLength(u)", "is empty"),
        ("t = SequenceEmpty() y = ConcatFromSequence<axis = 0>(t)", "is empty"),
        ("t = SequenceInsert(s, one) y = SequenceLength(t)", r"of f32 cannot hold i64\[\]"),
        ("y = ConcatFromSequence<axis = 0>(s)", "cannot be joined"),
        ("y = ConcatFromSequence<axis = 0, new_axis = 1>(s)", "cannot be joined"),
        ("y = Shape(s)", "input 0 must be a tensor, but is a sequence"),
        ("y = SequenceLength(x)", "input 0 must be a sequence"),
        ("t = SplitToSequence(x, zero) y = SequenceLength(t)", "must be positive"),
        ("t = SplitToSequence(x, lengths) y = SequenceAt(t, one)", "do not add up"),
        ("t = Optional<type = float[2]>() y = OptionalGetElement(t)", "has no element"),
        ("y = Identity(s)", "'y' is a sequence, where only a tensor"),
        (
            """t = SplitToSequence(x)
            u = SequenceMap<body = b (e, f) => (h) { h = Identity(f) }>(s, t)
            y = SequenceLength(u)""",
            "lengths of the sequences",
        ),
    ],
)
def test_wrong_uses_are_refused(backend, nodes, message):
    model = model_of(f"g (seq(float[]) s, float[n] x, int64[m] lengths) => (y) {{ {nodes} }}")
    feeds = {"s": [values(2, 3), values(3, 2)], "x": values(3), "lengths": np.int64([2**62, 5, -2])}
    with pytest.raises(ow.Error, match=message):
        run(model, feeds)


def test_wrong_feeds_are_refused(evaluator):
    model = ow.load(
        parse("g (seq(float[]) s) => (seq(float[]) t) { t = Identity(s) }").SerializeToString()
    )
    with pytest.raises(ow.DTypeError, match="element 1 of the input 's' is float64"):
        model.run({"s": [values(2), np.zeros(2)]})
    with pytest.raises(ow.ArgumentError, match="must be a list of arrays, but is ndarray"):
        model.run({"s": values(2)})
    with pytest.raises(ow.ArgumentError, match="out cannot take 't'"):
        model.run({"s": []}, out={"t": values(2)})
    with pytest.raises(ow.UnsupportedError, match="a state holds no sequences"):
        model.start({"t": "s"})


def test_other_containers_are_listed_at_load():
    graph = """g (seq(seq(float)) a, seq(map(int64, float)) b, seq(complex64) c) => (y) {
        y = Identity(a) }"""
    with pytest.raises(ow.UnsupportedError, match="(?s)nested.*'a'.*a map.*'b'.*complex64.*'c'"):
        ow.load(parse(graph).SerializeToString())

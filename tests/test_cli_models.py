"""The opweld command on ONNX models."""

import re
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import child
import opweld as ow
from onnx_models import parse
from test_cli import assert_saved, launch, refuse, succeed

WEIGHT = np.array([1, -2, 3], np.float32)
X = np.arange(6, dtype=np.float32).reshape(2, 3)
Y, FLAT = np.maximum(X + WEIGHT, 0), (X + WEIGHT).ravel()
MODEL = """g (float[batch, 3] x) => (float[batch, 3] y, float[?] flat) {
    sum = Add(x, w)
    y = Relu(sum)
    shape = Constant<value_ints = [-1]>()
    flat = Reshape(sum, shape)
}"""
LOOP = """g (float[3] x, int64 turns) => (float[3] y) {
    y = Loop(turns, , x) <body = b (int64 i, bool on, float[3] a) => (bool on, float[3] c) {
        b = Add(a, x)
        c = Relu(b)
    }>
}"""
FILL = """g (float[100, 100] x) => (float[100, 100] y) {
    shape = Constant<value_ints = [100, 100]>()
    fill = ConstantOfShape<value = float[1] {2}>(shape)
    y = Pow(fill, x)
}"""
PAGE = Path(__file__).parent.parent / "docs" / "onnx-operators.md"


def save(graph, path="model.onnx", **weights):
    onnx.save(parse(graph, **weights), path)


def save_identities(*names):
    """Each input `x0`, `x1`, ... goes to the output of that name."""
    graph = helper.make_graph(
        [helper.make_node("Identity", [f"x{i}"], [name]) for i, name in enumerate(names)],
        "identities",
        [onnx.ValueInfoProto(name=f"x{i}") for i in range(len(names))],
        [onnx.ValueInfoProto(name=name) for name in names],
    )
    onnx.save(helper.make_model(graph), "model.onnx")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPWELD_DEVICE", "eval")
    save(MODEL, w=WEIGHT)
    np.save("x.npy", X)


def test_run_prints_the_outputs():
    assert succeed("run model.onnx x=[[0,1,2]]") == (
        "y: f32[1, 3]\n[[1, 0, 5]]\nflat: f32[3]\n[1, -1, 5]\n"
    )


@pytest.mark.parametrize("device", ["eval", "cpu", "opencl"])
def test_run_writes_the_outputs(device):
    np.save("x.npy", np.asfortranarray(X))
    printed = succeed(f"run model.onnx x=x.npy -o out --device {device}")
    assert printed == "out/y.npy: f32[2, 3]\nout/flat.npy: f32[6]\n"
    assert_saved("out/y.npy", Y)
    assert_saved("out/flat.npy", FLAT)


def test_a_model_may_have_many_inputs_and_outputs():
    save_identities(*(f"y{i}" for i in range(100)))
    succeed("run model.onnx -o out", *(f"x{i}={i}" for i in range(100)))
    assert [np.load(f"out/y{i}.npy") for i in range(100)] == list(range(100))


def test_an_output_stays_in_its_folder():
    save_identities("../up", "/layer/out:0")
    succeed("run model.onnx x0=1 x1=2 -o out")
    assert {path.name for path in Path("out").iterdir()} == {".._up.npy", "_layer_out:0.npy"}
    succeed("run model.onnx x0=1 x1=2 --expect out")
    save_identities("a/b", "a_b")
    assert "'a/b' and 'a_b' would both" in refuse("run model.onnx x0=1 x1=2 -o out")


@pytest.mark.parametrize(
    "line",
    [
        "run model.onnx x=x.npy -o model.onnx",
        "run link.onnx x=x.npy -o kept",
        "run model.onnx x=saved/y.npy -o saved",
        "run model.onnx x=x.npy -o saved --expect saved",
        "run external.onnx x=x.npy -o .",
        "fold model.onnx -o model.onnx",
        "fold model.onnx -o saved/../model.onnx",
        "fold link.onnx -o kept/y.npy",
        "fold external.onnx -o flat.npy",
    ],
)
def test_no_input_is_harmed(line):
    succeed("run model.onnx x=x.npy -o saved")
    Path("kept").mkdir()
    Path("kept/y.npy").write_bytes(Path("model.onnx").read_bytes())
    Path("link.onnx").symlink_to("kept/y.npy")
    model = parse(MODEL, w=WEIGHT)
    onnx.save(
        model, "external.onnx", save_as_external_data=True, location="flat.npy", size_threshold=0
    )
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert re.search("would replace|cannot make the folder", refuse(line))
    assert {path: path.read_bytes() for path in before} == before


def compare(actual, expected, options=""):
    save_identities("y")
    np.save("x.npy", actual)
    np.save("y.npy", expected)
    result = launch(f"run model.onnx x0=x.npy --expect y.npy {options}")
    assert result.stderr == ("opweld: 1 output differs from y.npy\n" if result.returncode else "")
    return result.returncode, result.stdout


def test_expect_takes_what_run_wrote():
    succeed("run model.onnx x=x.npy -o saved")
    assert succeed("run model.onnx x=x.npy --expect saved") == (
        "y: f32[2, 3] matches exactly\nflat: f32[6] matches exactly\n"
    )
    result = launch("run model.onnx x=[[0,0,2],[3,4,5]] --expect saved -o new")
    assert (result.returncode, result.stderr) == (3, "opweld: 1 output differs from saved\n")
    assert "flat: f32[6] differs in 1 of 6 elements" in result.stdout
    assert np.load("new/flat.npy")[1] == -2


def test_expect_checks_an_operator_too():
    np.save("n.npy", np.array([2], np.int32))
    assert (
        succeed("run equal_count x=[1,2,3] y=[1,0,3] --expect .") == "n: i32[1] matches exactly\n"
    )


def test_expect_reports_the_worst_element():
    expected = np.asfortranarray(X + np.float32([[0, 0.5, 0], [0.001, 0, 2]]))
    assert compare(X, expected) == (
        3,
        "y: f32[2, 3] differs in 2 of 6 elements (rtol 0.001, atol 1e-05);"
        " the worst, at [1, 2], is 5 and should be 7\n",
    )
    assert compare(X, expected, "--atol 2") == (0, "y: f32[2, 3] matches; the largest error is 2\n")


@pytest.mark.parametrize(
    ("actual", "expected", "options", "status"),
    [
        ([100.05], [100.0], "", 0),
        ([100.05], [100.0], "--rtol 1e-4", 3),
        ([1e-6], [0.0], "", 0),
        ([1e-6], [0.0], "--atol 0", 3),
        ([np.nan, np.inf, -0.0], [np.nan, np.inf, 0.0], "", 0),
        ([np.nan], [1.0], "--atol 1e300", 3),
        ([1.0], [np.nan], "--atol 1e300", 3),
        ([1.0], [np.inf], "--rtol 1", 3),
        ([-np.inf], [np.inf], "", 3),
        ([2**62], [2**62 + 1], "--atol 10", 3),
        ([True], [False], "", 3),
        (np.array([1], ml_dtypes.bfloat16), np.array([1 + 2**-7], ml_dtypes.bfloat16), "", 0),
        (np.zeros((0, 2)), np.zeros((0, 2)), "", 0),
        (1.0, 2.0, "", 3),
        ([1.0], [[1.0]], "", 3),
        ([1.0], np.float32([1]), "", 3),
    ],
)
def test_tolerances(actual, expected, options, status):
    assert compare(actual, expected, options)[0] == status


def test_explain_keeps_free_sizes_and_runs_no_compiler(monkeypatch):
    monkeypatch.setenv("OPWELD_CC", "/bin/false")
    printed = succeed("explain model.onnx --device cpu")
    details = ("    schedule:", "    tiles:", "    traffic:")
    assert [line for line in printed.splitlines() if not line.startswith(details)] == [
        "model.onnx: opset 21, 1 kernel",
        "",
        "input x: f32[batch, 3]",
        "sum: f32[batch, 3] = Add(x, w: f32[3])",
        "y: f32[batch, 3] = Relu(sum)",
        "shape: i64[1] = Constant()",
        "    holds [-1]",
        "flat: f32[3 * batch] = Reshape(sum, shape)",
        "output y: f32[batch, 3]",
        "output flat: f32[3 * batch]",
        "",
        "One plan serves batch from 1 on. It is shown with batch = 5.",
        "",
        "kernel 0: y, flat",
        "",
        f"In short: 4 nodes in 1 plan, on the CPU with {ow.info()['isa']}.",
        "    each run:          1 kernel, 0 with a matrix product or a convolution",
    ]


def test_explain_gives_each_stage_a_kernel_without_fusion(monkeypatch):
    monkeypatch.setenv("OPWELD_FUSE", "off")
    printed = succeed("explain model.onnx --device cpu")
    assert printed.startswith("model.onnx: opset 21, 4 kernels\n")
    assert re.findall(r"^kernel (\d+)", printed, re.MULTILINE) == ["0", "1", "2", "3"]


@pytest.mark.parametrize("feed", ["x=x.npy", "x=f32[2,3]", "batch=2", "x=[[1,2,3],[4,5,6]]"])
def test_explain_takes_sizes_from_feeds(feed):
    printed = succeed(f"explain model.onnx {feed}")
    assert "output y: f32[2, 3]\noutput flat: f32[6]\n" in printed


OTHER_PLANS = "\nOther values, such as those that make a tensor empty, may have other plans.\n"


def test_explain_follows_the_values_of_a_feed_but_not_made_up_ones():
    save("g (float[6] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }")
    assert "y: f32[3, 2] = Reshape" in succeed("explain model.onnx shape=[3,-1]")
    printed = succeed("explain model.onnx shape=i64[2]")
    assert "y: f32[?, ?] = Reshape" in printed
    assert "One plan serves shape[0] " in printed
    assert OTHER_PLANS in printed


def find_tree(printed):
    return re.findall(r"^(Region .*?\.|It [cr].*)(?: It is shown.*)?$", printed, re.MULTILINE)


def test_explain_shows_a_loop_as_a_region_that_calls_itself():
    save(LOOP)
    printed = succeed("explain model.onnx turns=3")
    assert "    body:\n        input i: i64[]\n" in printed
    assert find_tree(printed)[-4:] == [
        "Region 2: a plan serves turns from 1 on, size1 from 1 on, size1 <= turns.",
        "It calls region 2 with size1 = size1 + 1.",
        "Region 2: a plan serves turns from 1 on, size1 from 2 on, turns < size1.",
        "It returns.",
    ]
    assert "Region 2" not in succeed("explain model.onnx turns=0")
    assert find_tree(succeed(f"explain model.onnx turns={2**62}"))


def test_explain_shows_the_branches_that_the_feeds_leave_open():
    branches = "then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Abs(x) }"
    save(f"g (float[n] x, bool flag) => (y) {{ y = If(flag) <{branches}> }}")
    assert find_tree(succeed("explain model.onnx")) == [
        "Region 0: a plan serves n from 1 on, flag true.",
        "It returns.",
        "Region 0: a plan serves n from 1 on, flag false.",
        "It returns.",
    ]
    assert "One plan serves n from 1 on, flag false." in succeed("explain model.onnx flag=false")
    assert "One plan serves n at 0, flag true." in succeed("explain model.onnx flag=true n=0")


def test_explain_shows_the_body_and_the_exit_of_a_loop_that_data_ends():
    body = """body = b (int64 i, bool c, float[] a) => (bool more, float[] half) {
        half = Mul(a, k) top = ReduceMax<keepdims = 0>(half) more = Greater(top, k) }"""
    save(f"g (float[n] x) => (y) {{ y = Loop(, , x) <{body}> }}", k=np.float32(0.5))
    printed = succeed("explain model.onnx")
    assert [line for line in find_tree(printed)[-4:] if line.startswith("It")] == [
        "It calls region 2 with size0 = size0 + 1.",
        "It returns.",
    ]
    assert OTHER_PLANS not in printed


def test_explain_takes_no_memory_for_made_up_tensors():
    save("g (float[268435456] x) => (y) { y = Relu(x) }")
    program = f"""
        import resource, subprocess
        subprocess.run(["{shutil.which("opweld")}", "explain", "{Path.cwd()}/model.onnx"],
                       check=True, capture_output=True)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    assert int(child.run(program)) < 200_000  # KiB


def test_explain_fails_on_a_node_that_cannot_run():
    save(MODEL, w=np.ones(4, np.float32))
    result = launch("explain model.onnx")
    assert result.returncode == 1
    assert "    cannot run: the shapes [batch, 3] and [4] do not broadcast" in result.stdout
    assert "the Add node that gives 'sum'" in result.stderr


def test_explain_shows_the_schedule_of_a_gpu_that_is_not_there():
    assert "block" in succeed("explain model.onnx --device cuda")


@pytest.mark.parametrize("form", ["stages", "groups", "loops", "plan"])
def test_explain_emits_each_region(form):
    save("g (float[n] x) => (y) { y = NonZero(x) }")
    printed = succeed(f"explain model.onnx --emit {form}")
    assert re.findall(r"^Region (\d)", printed, re.MULTILINE) == ["0", "1"]
    assert "y.count from 1 on" in printed and printed.endswith(OTHER_PLANS)


@pytest.mark.parametrize("form", ["c", "cuda", "opencl"])
def test_explain_emits_one_file(form):
    save(LOOP)
    source = succeed(f"explain model.onnx --emit {form}")
    numbers = re.findall(r"\bkernel_(\d+)\(", source)
    assert len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]
    if form == "c":
        flags = re.findall(r" (-[mf]\S+)", source.splitlines()[0])
        subprocess.run(
            ["cc", *flags, "-fsyntax-only", "-xc", "-"], input=source.encode(), check=True
        )


def read_table(printed):
    rows = re.findall(r"^(\w+) +([\d.]+) +(\S+) +(\S+) *(.*)$", printed, re.MULTILINE)
    return {label: rest for label, *rest in rows}


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_bench_times_each_kernel(device):
    printed = succeed(f"bench model.onnx batch=100000 --device {device}")
    assert printed.startswith(f"model.onnx on {device}")
    table = read_table(printed)
    titles, kilobytes = ["y, flat"], 3600
    *kernels, total, run = table
    assert (total, run) == ("total", "run")
    assert [table[label][3] for label in kernels] == titles
    microseconds, gigabytes, _, _ = table[kernels[-1]]
    assert float(gigabytes) == pytest.approx(kilobytes / float(microseconds), rel=0.02, abs=0.06)


def test_bench_sums_the_turns_of_a_loop():
    save(LOOP)
    printed = succeed("bench model.onnx turns=5 --device cpu")
    assert list(read_table(printed)) == ["0", "1", "total", "run"]


def test_bench_draws_integers_that_serve_as_indices():
    graph = "g (int64[batch] id) => (float[batch] y) { y = Gather(w, id) }"
    save(graph, w=WEIGHT)
    assert "drawn integers are below 1\n" in succeed("bench model.onnx id=i64[50]")


def test_fold_prints_a_table_and_writes_the_same_function():
    save(MODEL.replace("sum = Add(x, w)", "v = Add(w, w)\nsum = Add(x, v)"), w=WEIGHT / 2)
    rows = [line.split() for line in succeed("fold model.onnx -o small.onnx").splitlines()]
    sizes = [Path(name).stat().st_size for name in ("model.onnx", "small.onnx")]
    assert rows[:3] == [
        ["operator", "before", "after", "change"],
        ["Add", "2", "1", "-1"],
        ["Constant", "1", "0", "-1"],
    ]
    assert ["Relu", "1", "1"] in rows and ["nodes", "5", "3", "-2"] in rows
    assert rows[-1][:3] == ["bytes", *map(str, sizes)]
    succeed("run small.onnx x=x.npy -o out")
    assert_saved("out/y.npy", Y)


def test_fold_has_a_growth_limit_and_says_why():
    save(FILL)
    assert "stayed" not in succeed("fold model.onnx -o small.onnx")
    assert Path("small.onnx").stat().st_size > 40000
    line = "fold model.onnx -o small.onnx --growth-limit 16K"
    assert succeed(line).endswith("\n1 constant node stayed; --why gives the reasons\n")
    assert Path("small.onnx").stat().st_size < 1000
    assert re.search(
        r"stayed:\n  the ConstantOfShape node that gives 'fill': .*16384", succeed(f"{line} --why")
    )


def test_the_page_of_operators_is_current():
    assert succeed("operators") == PAGE.read_text(), (
        "run: opweld operators > docs/onnx-operators.md"
    )


def test_every_operator_of_onnx_is_supported_or_excluded():
    supported, excluded = succeed("operators").split("## Not supported")
    listed = re.findall(r"^\| (\w+) \| \d+ \| \d", supported, re.MULTILINE)
    for names in re.findall(r"^\| [a-z].* \| (.*) \|$", excluded, re.MULTILINE):
        listed += names.split(", ")
    schemas = onnx.defs.get_all_schemas_with_history()
    listed.remove("SimplifiedLayerNormalization")  # ONNX Runtime's own
    assert sorted(listed) == sorted({schema.name for schema in schemas if not schema.domain})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run model.onnx", "the input 'x' is missing; it must be f32[batch, 3]"),
        ("run model.onnx x=[1,2,3]", "the input 'x' is f32[3], but must be f32[batch, 3]"),
        ("run model.onnx xx=x.npy", "no input 'xx'"),
        ("run model.onnx x=f32", "the input 'x' takes a tensor"),
        ("run model.onnx x=f32[2,3]", "a shape without data"),
        ("run model.onnx x=x.npy --expect x.npy", "there are 2 outputs"),
        ("run model.onnx x=x.npy --expect . -o out", "./y.npy"),
        ("run model.onnx x=x.npy --expect nowhere", "cannot read nowhere"),
        ("run nowhere.onnx", "nowhere.onnx"),
        ("run cut.onnx", "cut.onnx"),
        ("explain cut.onnx", "cut.onnx"),
        ("explain model.onnx x=f16[2,3]", "the input 'x' is f16[2, 3], but must be f32[batch, 3]"),
        ("explain model.onnx batch=two", "batch is a size"),
        ("explain model.onnx batch=3 x=x.npy", "batch is given as 3, but is 2"),
        ("bench model.onnx xx=f32[2,3]", "no input 'xx'"),
        (f"bench model.onnx batch={2**62}", "overflow"),
        ("fold cut.onnx -o small.onnx", "cut.onnx"),
        ("fold model.onnx -o nowhere/small.onnx", "nowhere/small.onnx"),
    ],
)
def test_failures(line, words):
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:50])
    assert words in refuse(line)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fold", "needs a model"),
        ("fold model.onnx", "needs -o"),
        ("fold model.onnx small.onnx", "after -o"),
        ("fold model.onnx -o a --growth-limit -1", "'-1'"),
        ("fold model.onnx -o a --growth-limit 1X", "'1X'"),
        (f"fold model.onnx -o a --growth-limit {2**40}G", "--growth-limit takes"),
        ("run model.onnx --why", "only fold"),
        ("run model.onnx --rtol 1", "need --expect"),
        ("run model.onnx --expect a --atol nan", "'nan'"),
        ("bench model.onnx --expect a", "only run"),
        ("operators more", "'more'"),
    ],
)
def test_wrong_usage(line, words):
    assert words in refuse(line, status=2)


# ---- A first look ----


def save_first(graph):
    onnx.save(parse(graph), "first.onnx")


@pytest.mark.parametrize(
    ("inputs", "nodes", "shapes"),
    [
        ("float[n, 3, h, w] x", "y = Relu(x)", "x=f32[1, 3, 224, 224]"),
        ("float[?, ?] x, float[2, ?, 4] s", "y = Relu(x)", "x=f32[1, 128] s=f32[2, 1, 4]"),
        (
            "float[b, past] x, float[b, new] s",
            "y = Concat<axis = 1>(x, s)",
            "x=f32[1, 0] s=f32[1, 128]",
        ),
        ("float[b, width] x, float[48, 2] s", "y = MatMul(x, s)", "x=f32[1, 48] s=f32[48, 2]"),
    ],
)
def test_bench_chooses_sizes_that_the_model_takes(inputs, nodes, shapes):
    save_first(f"g ({inputs}) => (y) {{ {nodes} }}")
    assert f"\nchosen shapes: {shapes}\n" in succeed("bench first.onnx --device eval")


def test_bench_says_what_to_give_where_no_usual_size_fits():
    save_first("g (float[b, width] x, float[1000, 2] s) => (y) { y = MatMul(x, s) }")
    message = refuse("bench first.onnx --device eval")
    assert "1000" in message and "Give NAME=NUMBER" in message
    assert "x=f32[1, 1000]" in succeed("bench first.onnx width=1000 --device eval")


def test_a_large_model_is_explained_in_a_few_lines():
    layers = " ".join(f"p{i} = MatMul(x{i}, w) x{i + 1} = Relu(p{i})" for i in range(21))
    graph = f"g (float[n, 32] x0) => (x21) {{ {layers} }}"
    onnx.save(parse(graph, w=np.eye(32, dtype="f4")), "first.onnx")
    overview = succeed("explain first.onnx")
    assert len(overview.splitlines()) < 12 and "42 nodes in 1 plan, on the CPU" in overview
    assert "each run:          21 kernels, 21 with a matrix product" in overview
    assert "p20: f32[n, 32] = MatMul" in succeed("explain first.onnx --emit summary")
    assert "on cuda" in succeed("explain first.onnx --device cuda")


def test_a_drawn_mask_hides_nothing():
    onnx.save(
        parse(
            "g (int64[4] mask) => (y) { at = Sub(mask, one) y = Gather(table, at) }",
            one=np.int64(1),
            table=np.float32([5]),
        ),
        "first.onnx",
    )
    assert "drawn integers" not in succeed("bench first.onnx --device eval")


def test_explain_does_not_blame_a_model_for_a_value_that_it_made_up():
    nodes = """real = Floor(margins) pads = Cast<to = 7>(real) wide = Pad(x, pads)
        at = NonZero(x) count = Size(at) shift = Cast<to = 1>(count) moved = Add(wide, shift)
        y = Conv(moved, w)"""
    graph = f"g (float[1, 3, 4] x, float[6] margins) => (y) {{ {nodes} }}"
    onnx.save(parse(graph, w=np.ones((2, 3, 1), "f4")), "first.onnx")
    assert "are not shown" in succeed("explain first.onnx")

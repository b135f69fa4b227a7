"""The operators of ai.onnx.ml, with strings and ZipMap, against ONNX Runtime."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import opweld as ow
import opweld.ort
from onnx_folding import fold
from onnx_models import assert_close, describe, run, run_on_peer
from test_cli import succeed

ML = "ai.onnx.ml"
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
random = np.random.default_rng(0)
X = random.normal(size=(37, 5)).astype("f4")
GRID = random.choice(np.float32([-np.inf, -1, -0.0, 0, 1, 2, 3, np.inf, np.nan]), (70, 5))


def floats(*shape):
    return random.normal(size=shape).astype("f4").ravel().tolist()


def model_of(nodes, feeds, outputs, version=3, **weights):
    graph = helper.make_graph(
        nodes,
        "classic",
        [describe(name, array) for name, array in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    imports = [helper.make_opsetid("", 19), helper.make_opsetid(ML, version)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def one_node(op, *inputs, version=3, **attributes):
    feeds = {f"x{i}": array for i, array in enumerate(inputs)}
    outputs = ["y", "z"][: 1 + op.endswith("Classifier")]
    node = helper.make_node(op, list(feeds), outputs, domain=ML, **attributes)
    return model_of([node], feeds, outputs, version), feeds


def agree(model, feeds, tolerance=2e-5):
    for actual, expected in zip(run(model, feeds), run_on_peer(model, feeds), strict=True):
        if isinstance(expected, list):
            assert actual == [pytest.approx(row, abs=tolerance) for row in expected]
        elif expected.dtype == object:
            assert (actual.dtype, actual.tolist()) == (object, expected.tolist())
        else:
            assert_close(actual, expected, tolerance, tolerance)


def check(op, *inputs, tolerance=2e-5, **attributes):
    agree(*one_node(op, *inputs, **attributes), tolerance)


# ---- Features ----

WORDS = np.array([["b", "é"], ["", "zz"], ["a", "b"]], object)
FEATURES = [
    ("Scaler", [X], {"offset": floats(5), "scale": floats(5)}),
    ("Scaler", [np.int64(X * 9)], {"offset": [1.0], "scale": [0.5]}),
    *(("Normalizer", [X * (X[:, :1] > 0)], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Normalizer", [np.int32([3, -4])], {"norm": "L2"}),
    ("Binarizer", [X], {"threshold": 0.25}),
    ("Imputer", [GRID], {"replaced_value_float": np.nan, "imputed_value_floats": floats(5)}),
    ("Imputer", [np.int64(X)], {"replaced_value_int64": -1, "imputed_value_int64s": [2**60 + 1]}),
    ("ArrayFeatureExtractor", [X, np.int64([[4], [0]])], {}),
    ("ArrayFeatureExtractor", [WORDS[:, 0], np.int64([2, 2, 0])], {}),
    ("FeatureVectorizer", [X, X[:, :2], X], {"inputdimensions": [5, 3, 1]}),
    ("OneHotEncoder", [X * 2], {"cats_int64s": [2, -1, 0]}),
    ("OneHotEncoder", [WORDS], {"cats_strings": ["é", "b", ""]}),
    ("LabelEncoder", [WORDS], {"keys_strings": ["b", "é"], "values_strings": ["a", "b"]}),
    ("LabelEncoder", [WORDS], {"keys_strings": ["b", ""], "values_floats": [2.0, 3.0]}),
    (
        "LabelEncoder",
        [GRID],
        {"keys_floats": [3.0, np.nan, 0.0], "values_int64s": [7, 8, 9], "version": 4},
    ),
    (
        "LabelEncoder",
        [np.arange(-3, 99)],
        {"keys_int64s": range(97, 0, -3), "values_int64s": range(33)},
    ),
    ("CategoryMapper", [WORDS], {"cats_strings": ["b", "a"], "cats_int64s": [5, 6]}),
    ("CategoryMapper", [np.arange(4, 8)], {"cats_strings": ["b", "a"], "cats_int64s": [5, 6]}),
]


@pytest.mark.parametrize("op, inputs, attributes", FEATURES)
def test_features(backend, op, inputs, attributes):
    check(op, *inputs, **attributes)


def test_of_equal_keys_the_last_counts(backend):
    keys = {"keys_int64s": [1, 2, 1, 1, 0], "values_int64s": [5, 6, 7, 8, 9]}
    assert run(*one_node("LabelEncoder", np.arange(4), **keys))[0].tolist() == [9, 8, 6, -1]


def test_unknown_categories_and_positions_are_errors(backend):
    with pytest.raises(ow.RequireError, match="none of the categories"):
        run(*one_node("OneHotEncoder", np.int64([1, 5]), cats_int64s=[1, 2], zeros=0))
    with pytest.raises(ow.SubscriptError):
        run(*one_node("ArrayFeatureExtractor", X, np.int64([5])))


# ---- Linear models and support vector machines ----


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(backend, transform):
    weights = {"coefficients": floats(3, 5), "intercepts": [0.5, 0.4, 0.6]}
    check("LinearRegressor", X / 99, targets=3, post_transform=transform, tolerance=1e-3, **weights)
    labels = {"classlabels_ints": [7, -2, 2**40], "post_transform": transform}
    check("LinearClassifier", X / 99, tolerance=1e-3, **labels, **weights)


def test_linear_classifier_with_one_score(backend):
    weights = {"coefficients": floats(5), "intercepts": [0.1]}
    check("LinearClassifier", X, classlabels_strings=["no", "yes"], **weights)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_svm_regressor(backend, kernel):
    machine = {"support_vectors": floats(11, 5), "coefficients": floats(11), "n_supports": 11}
    machine |= {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "rho": [0.2]}
    check("SVMRegressor", X, one_class=int(kernel == "RBF"), **machine)


@pytest.mark.parametrize("counts", [[4, 7], [3, 1, 20, 6]])
@pytest.mark.parametrize("has_probabilities", [False, True])
def test_svm_classifier(backend, counts, has_probabilities):
    classes, vectors = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    machine = {"support_vectors": floats(vectors, 5), "coefficients": floats(classes - 1, vectors)}
    machine |= {"kernel_type": "RBF", "kernel_params": [0.3, 0.0, 0.0], "rho": floats(pairs)}
    if has_probabilities:
        machine |= {"prob_a": floats(pairs), "prob_b": floats(pairs)}
    labels = list("dcba"[:classes])
    check("SVMClassifier", X, vectors_per_class=counts, classlabels_strings=labels, **machine)


def test_machines_without_support_vectors(backend):
    linear = {"kernel_params": [0.0, 0.0, 0.0], "rho": [0.3]}
    check("SVMRegressor", X, coefficients=floats(5), **linear)
    check("SVMClassifier", X, coefficients=floats(3, 5), classlabels_ints=[1, 2, 3], **linear)


# ---- Trees ----


def forest(votes, targets, trees=19, depth=5, modes=MODES, weight=lambda: random.normal()):
    """Attributes of random trees. The first is a lone leaf. A leaf votes for some targets."""
    nodes, ballots = [], []

    def grow(tree, level):
        node = {"treeids": tree * 3, "nodeids": sum(n["treeids"] == tree * 3 for n in nodes)}
        node |= {"featureids": 0, "values": 0.0, "truenodeids": 0, "falsenodeids": 0}
        node |= {"modes": "LEAF", "missing_value_tracks_true": int(random.integers(2))}
        nodes.append(node)
        if not tree or level == depth or random.random() < level / 10:
            for target in random.permutation(targets)[
                : random.integers(1, len(targets) + 1) if tree else None
            ]:
                ballots.append((tree * 3, node["nodeids"], int(target), float(weight())))
            return node["nodeids"]
        node |= {"modes": "BRANCH_" + random.choice(modes), "featureids": int(random.integers(5))}
        node["values"] = float(random.choice([-np.inf, -1, 0, 0.5, 1, 2, np.inf]))
        node |= {"truenodeids": grow(tree, level + 1), "falsenodeids": grow(tree, level + 1)}
        return node["nodeids"]

    for tree in range(trees):
        grow(tree, 0)
    columns = zip(("treeids", "nodeids", "ids", "weights"), zip(*ballots, strict=True), strict=True)
    return {f"nodes_{key}": [node[key] for node in nodes] for key in nodes[0]} | {
        f"{votes}_{key}": list(column) for key, column in columns
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets, dtype", [(1, "f4"), (3, "f4"), (3, "f8")])
def test_tree_regressor(backend, aggregate, targets, dtype):
    trees = forest("target", range(targets)) | {"base_values": floats(targets)}
    x = GRID.astype(dtype)
    check("TreeEnsembleRegressor", x, n_targets=targets, aggregate_function=aggregate, **trees)


@pytest.mark.parametrize(
    "voted, labels, transform, weight",
    [
        ([0, 1, 2], [4, 5, 6], "SOFTMAX", random.normal),
        ([0], [0, 1], "LOGISTIC", random.normal),
        ([0], [0, 1], "NONE", random.normal),
        ([0], [3, 8], "NONE", lambda: random.random() / 19),
    ],
)
def test_tree_classifier(backend, voted, labels, transform, weight):
    trees = forest("class", voted, weight=weight) | {"post_transform": transform}
    check("TreeEnsembleClassifier", GRID, classlabels_int64s=labels, **trees)


@pytest.mark.parametrize("aggregate", ["AVERAGE", "MIN"])
def test_more_trees_than_one_group(backend, aggregate):
    trees = forest("target", [0], trees=301, depth=2)
    check("TreeEnsembleRegressor", GRID, n_targets=1, aggregate_function=aggregate, **trees)


def test_the_walks_of_each_group_have_lanes():
    trees = forest("target", [0], trees=301, depth=2)
    model, feeds = one_node("TreeEnsembleRegressor", GRID[:1], n_targets=1, **trees)
    assert "a row in each lane" in ow.explain(ow.load(model.SerializeToString()), feeds)


def test_a_margin_is_transformed_though_no_vote_is_negative(backend):
    trees = forest("class", [0], weight=random.random)
    margin = run_on_peer(
        *one_node("TreeEnsembleClassifier", GRID, classlabels_int64s=[0, 1], **trees)
    )
    trees |= {"post_transform": "LOGISTIC", "base_values": [-9.0]}
    labels, scores = run(
        *one_node("TreeEnsembleClassifier", GRID, classlabels_int64s=[0, 1], **trees)
    )
    assert_close(scores[:, 1], 1 / (1 + np.exp(9 - margin[1][:, 1])))
    assert_close(labels, np.int64(margin[1][:, 1] > 9))


def stump(x, mode, threshold=0.0, members=None, feature=0, **changes):
    """1 where the test holds, and else 2."""
    tensors = {"nodes_modes": np.uint8([mode]), "nodes_splits": np.array([threshold], x.dtype)}
    tensors["leaf_weights"] = np.array([1, 2], x.dtype)
    if members is not None:
        tensors["membership_values"] = np.array([*members, np.nan], x.dtype)
    tree = {"nodes_truenodeids": [0], "nodes_falsenodeids": [1], "nodes_featureids": [feature]}
    tree |= {"nodes_trueleafs": [1], "nodes_falseleafs": [1], "leaf_targetids": [0, 0]}
    tree |= {name: numpy_helper.from_array(array) for name, array in tensors.items()}
    return one_node(
        "TreeEnsemble", x, version=5, **{"n_targets": 1, "tree_roots": [0], **tree, **changes}
    )


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("takes_missing", [0, 1])
def test_sets_of_categories(backend, dtype, takes_missing):
    x = np.array([*range(-2, 300), 0.5, np.nan, np.inf], dtype)[:, None]
    members = [*random.choice(300, 90), np.inf, 0]
    (y,) = run(*stump(x, 6, members=members, nodes_missing_value_tracks_true=[takes_missing]))
    assert_close(y, (2 - (np.isin(x, members) | np.isnan(x) & takes_missing)).astype(dtype))


def test_a_wider_threshold_is_not_rounded_past_a_sample(backend):
    x = np.float32([[0.1]])  # above 0.1
    wide = numpy_helper.from_array(np.float64([0.1]))
    answers = [run(*stump(x, mode, nodes_splits=wide))[0].item() for mode in range(6)]
    assert answers == [2, 2, 1, 1, 2, 1]


def test_many_splits_of_many_features(backend):
    """Their links need more than 32 bits."""
    x = np.zeros((2, 2**20), "f4")
    x[:, -1] = 998, 999
    (y,) = run(*stump(x, 6, members=range(0, 2000, 2), feature=2**20 - 1))
    assert y.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"nodes_trueleafs": [0]}, "lead in a circle"),
        ({"nodes_falsenodeids": [2]}, "'nodes_falsenodeids' has 2, which is outside 0 to 1"),
        ({"tree_roots": [-1]}, "'tree_roots' has -1"),
        ({"leaf_targetids": [0, 1]}, "votes for target 1 of 1"),
        ({"nodes_featureids": [5]}, "reads feature 5 of f32"),
        ({"nodes_featureids": [0, 0]}, "has 2 values, but needs 1"),
        ({"aggregate_function": 4}, "must be from 0 to 3"),
    ],
)
def test_a_broken_tree_is_refused_at_load(changes, message):
    with pytest.raises(ow.Error, match=message):
        ow.load(stump(X, 0, **changes)[0].SerializeToString())


@pytest.mark.parametrize(
    "name, value, message",
    [
        ("nodes_truenodeids", 0, "lead in a circle"),
        ("nodes_truenodeids", 99, "tree 3 has no node 99"),
        ("nodes_nodeids", 1, "tree 3 has two nodes 1"),
        ("nodes_modes", "BRANCH_ODD", "has 'BRANCH_ODD'"),
    ],
)
def test_a_broken_named_tree_is_refused_at_load(name, value, message):
    trees = forest("target", [0], trees=2)
    trees[name][1] = value
    with pytest.raises(ow.ModelError, match=message):
        ow.load(one_node("TreeEnsembleRegressor", X, n_targets=1, **trees)[0].SerializeToString())


def one_of_each():
    """Also for the fuzzer."""
    models = [one_node(op, *inputs, **attributes) for op, inputs, attributes in FEATURES]
    models += [stump(X, 6, members=[1, 2]), classifier(["a", "b", "c"])]
    models.append(
        one_node("TreeEnsembleClassifier", X, classlabels_int64s=[0, 1], **forest("class", [0], 3))
    )
    machine = {"support_vectors": floats(3, 5), "coefficients": floats(3), "rho": [0.0]}
    models.append(one_node("SVMRegressor", X, n_supports=3, **machine))
    machine |= {"prob_a": [1.0], "prob_b": [1.0], "classlabels_ints": [0, 1]}
    models.append(one_node("SVMClassifier", X, vectors_per_class=[1, 2], **machine))
    return models


def test_any_change_to_an_attribute_runs_or_is_refused(evaluator):
    others = [-1, 0, 2**62, [-1], [0, 0], [2**62, -(2**63)], [np.nan], "?", ["?"], None]
    refused = 0
    for model, feeds in one_of_each():
        for position, attribute in enumerate(model.graph.node[0].attribute):
            for other in others:
                changed = onnx.load_from_string(model.SerializeToString())
                del changed.graph.node[0].attribute[position]
                if other is not None:
                    changed.graph.node[0].attribute.append(
                        helper.make_attribute(attribute.name, other)
                    )
                try:
                    run(changed, feeds)
                except ow.Error as error:
                    assert "internal" not in str(error)
                    refused += 1
    assert refused > 500


# ---- Strings and ZipMap ----


def classifier(labels):
    """As scikit-learn's exporter writes one by default."""
    kind = "strings" if isinstance(labels[0], str) else "int64s"
    weights = {"coefficients": floats(3, 5), "intercepts": floats(3), "post_transform": "SOFTMAX"}
    weights[f"classlabels_{kind.replace('64', '')}"] = labels
    keys = {f"classlabels_{kind}": labels}
    nodes = [
        helper.make_node("LinearClassifier", ["x"], ["best", "p"], domain=ML, **weights),
        helper.make_node("Identity", ["best"], ["label"]),
        helper.make_node("ZipMap", ["p"], ["chances"], domain=ML, **keys),
    ]
    return onnx.shape_inference.infer_shapes(model_of(nodes, {"x": X}, ["label", "chances"])), {
        "x": X
    }


@pytest.mark.parametrize("labels", [["cat", 'd"og\\', "猫"], [9, -1, 2**40]])
def test_a_default_export(backend, labels):
    model, feeds = classifier(labels)
    agree(model, feeds)
    agree(fold(model).model, feeds)
    loaded = ow.load(model.SerializeToString())
    assert pickle.loads(pickle.dumps(loaded)).run(feeds)["chances"] == loaded.run(feeds)["chances"]
    kind = "string" if isinstance(labels[0], str) else "int64"
    types = [
        port.type for port in opweld.ort.InferenceSession(model.SerializeToString()).get_outputs()
    ]
    assert types == [f"tensor({kind})", f"seq(map({kind},tensor(float)))"]


def test_out_takes_the_matrix_of_a_map():
    model, feeds = classifier([1, 2, 3])
    loaded, matrix = ow.load(model.SerializeToString()), np.empty((len(X), 3), "f4")
    assert loaded.run(feeds, out={"chances": matrix})["chances"] is matrix
    assert matrix.tolist() == [list(row.values()) for row in loaded.run(feeds)["chances"]]


def test_strings_are_moved_and_compared(backend):
    nodes = [
        helper.make_node("Concat", ["x", "known"], ["all"], axis=0),
        helper.make_node("Transpose", ["all"], ["moved"]),
        helper.make_node("Equal", ["all", "other"], ["same"]),
    ]
    feeds = {"x": WORDS, "other": np.array(["new", "zz"], object)}
    agree(model_of(nodes, feeds, ["moved", "same"], known=np.array([["k", "b"]], object)), feeds)


def test_a_string_input_takes_any_strings():
    model, _ = one_node("OneHotEncoder", WORDS[:1], cats_strings=["1", "b"])
    for feed in ([["b", "1"]], np.array([["b", "1"]]), np.array([[b"b", b"1"]])):
        assert run(model, {"x0": feed})[0].tolist() == [[[0, 1], [1, 0]]]
    with pytest.raises(ow.DTypeError, match="'x0' takes strings, not float64"):
        run(model, {"x0": np.ones((1, 2))})
    with pytest.raises(ow.ShapeError, match=r"is string\[2\], but must be string\["):
        run(model, {"x0": ["b", "1"]})


def test_missing_values_among_strings():
    check(
        "OneHotEncoder", np.array(["b", np.nan, None, 1], object), cats_strings=["nan", "None", "1"]
    )


def test_other_uses_of_strings_and_maps_are_refused():
    parse = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.INT32)
    with pytest.raises(ow.UnsupportedError, match="the type string"):
        run(model_of([parse], {"x": WORDS}, ["y"]), {"x": WORDS})
    model, feeds = classifier([1, 2, 3])
    model.graph.node.append(helper.make_node("Relu", ["chances"], ["more"]))
    with pytest.raises(ow.UnsupportedError, match="ZipMap"):
        run(model, feeds)


def test_the_command_line_prints_strings(tmp_path):
    model, _ = one_node("LabelEncoder", np.arange(2), keys_int64s=[1], values_strings=['"one"'])
    onnx.save(model, tmp_path / "model.onnx")
    assert '["_Unused", "\\u0022one\\u0022"]' in succeed(f"run {tmp_path}/model.onnx x0=[0,1]")
    assert 'code 0: "\\u0022one\\u0022"\ncode 1: "_Unused"\n' in succeed(
        f"build {tmp_path}/model.onnx -o {tmp_path}/built"
    )

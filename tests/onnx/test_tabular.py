"""The ops of `ai.onnx.ml`, on nodes written here, against ONNX Runtime. `exports.py` tries real exports."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx_models import agree, floats, integers, one_node

import tilewright
from tilewright.importers import onnx as importer

F32, F64, NAN = np.float32, np.float64, float("nan")
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
ROWS = floats(9, 4)
HOLES = np.where(ROWS > 0.8, F32(NAN), ROWS)


def node(op, *operands, **attributes):
    outputs = 2 if op.endswith("Classifier") else 1
    return one_node(f"ai.onnx.ml.{op}", *operands, outputs=outputs, **attributes)


def numbers(count):
    return floats(count).tolist()


def case(op, *operands, **attributes):
    return pytest.param(op, operands, attributes, id=op)


def linear(scores, **attributes):
    return case(
        "LinearClassifier", ROWS, coefficients=numbers(4 * scores), intercepts=numbers(scores), **attributes
    )


def vectors(counts, kernel, has_chances=False, **attributes):
    classes, count = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    attributes |= {"prob_a": numbers(pairs), "prob_b": numbers(pairs)} if has_chances else {}
    attributes |= {"support_vectors": numbers(4 * count), "coefficients": numbers(count * (classes - 1))}
    attributes |= {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "rho": numbers(pairs)}
    return case(
        "SVMClassifier", ROWS, vectors_per_class=counts, classlabels_ints=range(3, 3 + classes), **attributes
    )


CASES = [
    case("Scaler", ROWS.astype(F64), offset=numbers(4), scale=numbers(4)),
    case("Scaler", integers(-9, 9, 4), offset=[0.5], scale=[3.0]),
    case("Imputer", HOLES, imputed_value_floats=numbers(4), replaced_value_float=NAN),
    case("Imputer", integers(0, 3, 5, 4), imputed_value_int64s=[7], replaced_value_int64=1),
    case("Binarizer", ROWS, threshold=0.3),
    *(case("Normalizer", F32([[1, -3], [0, 0], [-2, -1]]), norm=norm) for norm in ("MAX", "L1", "L2")),
    case("ArrayFeatureExtractor", floats(2, 3, 4), integers(0, 4, 3, 2)),
    case("ArrayFeatureExtractor", floats(4), integers(0, 4, 3)),
    case("FeatureVectorizer", ROWS, floats(9, 2), inputdimensions=[3, 4]),
    case("OneHotEncoder", F32([[1.5, 4], [7, 2]]), cats_int64s=[4, 1, 2]),
    case("LabelEncoder", integers(0, 9, 20), keys_int64s=[5, 1, 7, 2], values_floats=numbers(4)),
    case(
        "LabelEncoder",
        F32([NAN, 2, 1, -0.0]),
        keys_floats=[NAN, 1, 0],
        values_int64s=[4, 5, 6],
        default_int64=9,
    ),
    case("LinearRegressor", ROWS, coefficients=numbers(8), intercepts=numbers(2), targets=2),
    case("LinearRegressor", ROWS[0], coefficients=numbers(4), post_transform="LOGISTIC"),
    *(
        linear(3, classlabels_ints=[7, 2, 4], post_transform=each)
        for each in ("SOFTMAX", "SOFTMAX_ZERO", "LOGISTIC")
    ),
    linear(1, classlabels_ints=[7, 2], post_transform="LOGISTIC"),
    linear(1, classlabels_ints=[7, 2]),
    case("LinearClassifier", ROWS, coefficients=numbers(12), intercepts=numbers(2), classlabels_ints=[0, 1]),
    vectors([2, 3], "RBF"),
    vectors([2, 3], "LINEAR", post_transform="LOGISTIC"),
    vectors([2, 3], "SIGMOID", has_chances=True),
    vectors([2, 1, 3, 2], "POLY"),
    vectors([2, 1, 3, 2], "RBF", has_chances=True),
    case(
        "SVMClassifier",
        ROWS,
        coefficients=numbers(12),
        rho=[0.1],
        classlabels_ints=[1, 2, 3],
        kernel_params=[0.0] * 3,
    ),
    case(
        "SVMRegressor",
        ROWS,
        coefficients=numbers(2),
        support_vectors=numbers(8),
        n_supports=2,
        rho=[0.1],
        kernel_type="RBF",
        kernel_params=[0.2, 0.0, 0.0],
        one_class=1,
    ),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES)
def test_an_op_agrees_with_onnx_runtime(op, operands, attributes):
    agree(*node(op, *operands, **attributes), target="reference")


def trees(prefix, count, depth, targets_of, modes=MODES, split=0.8, weigh=lambda random: random.normal()):
    """Random trees, whose thresholds are small integers, so that a row often equals one."""
    random, nodes, leaves = np.random.default_rng(depth), [], []
    for tree in range(count):
        depths = [0]
        for number, level in enumerate(depths):
            if level < depth and (number == len(depths) - 1 or random.random() < split):
                mode, children = modes[random.integers(len(modes))], (len(depths), len(depths) + 1)
                depths += [level + 1] * 2
            else:
                mode, children = "LEAF", (0, 0)
                leaves += [(tree, number, target, weigh(random)) for target in targets_of(tree, number)]
            test = random.integers(4), float(random.integers(-2, 3)), random.integers(2)
            nodes.append((tree, number, mode, *children, *test))
    names = "treeids nodeids modes truenodeids falsenodeids featureids values missing_value_tracks_true"
    attributes = {f"nodes_{name}": list(column) for name, column in zip(names.split(), zip(*nodes))}
    names = "treeids nodeids ids weights"
    return attributes | {
        f"{prefix}_{name}": list(column) for name, column in zip(names.split(), zip(*leaves))
    }


def rows(count, dtype=F32):
    values = np.array([-np.inf, -2, -1, -0.0, 0.5, 1, 2, np.inf, NAN], dtype)
    return values[integers(0, len(values), count, 4)]


LAYOUTS = {
    "dense": lambda *_: range(3),
    "boosted": lambda tree, _: [tree % 3],
    "sparse": lambda _, n: [n % 3],
}


@pytest.mark.parametrize(
    ("layout", "aggregate", "depth"),
    [("dense", "AVERAGE", 8), ("boosted", "SUM", 3), ("sparse", "MIN", 6), ("boosted", "MAX", 0)],
)
def test_compiled_trees_take_any_number_of_rows(layout, aggregate, depth):
    attributes = trees("target", 21, depth, LAYOUTS[layout]) | {"base_values": numbers(3), "n_targets": 3}
    model, _ = node("TreeEnsembleRegressor", ROWS, dynamic=[0], aggregate_function=aggregate, **attributes)
    agree(model, *([rows(count)] for count in (0, 1, 5, 6, 101, 51_000)))


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("weigh", [lambda random: random.normal(), lambda random: random.random() / 2])
@pytest.mark.parametrize(
    ("labels", "scored", "base"), [(2, [0], 0), (2, [0], 1), (2, [1], 0), (3, [0, 1, 2], 3)]
)
def test_classifiers_follow_the_conventions_of_onnx_runtime(transform, weigh, labels, scored, base):
    attributes = trees("class", 2, 2, lambda *_: scored, weigh=weigh) | {"post_transform": transform}
    attributes |= {"base_values": numbers(base)} if base else {}
    model = node("TreeEnsembleClassifier", rows(7), classlabels_int64s=[7, 3, 5][:labels], **attributes)
    agree(*model, target="reference")


def test_two_scored_classes_need_no_other_opset_and_take_the_higher_score():
    """CatBoost writes this. ONNX Runtime would drop the second weight, and give 1 or 0 as the label."""
    model = onnx.parser.parse_model("""
        <ir_version: 3, opset_import: ["ai.onnx.ml" : 2]> g (float[n, 1] x) => (label, chances) {
            label, scores = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s = [5, 7], base_values = [1.0, -1.0],
                nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0],
                nodes_modes = ["BRANCH_GT", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0],
                nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], class_treeids = [0, 0, 0, 0],
                class_nodeids = [1, 1, 2, 2], class_ids = [0, 1, 0, 1], class_weights = [-3.0, 3.0, 1.0, 2.0]>(x)
            chances = ai.onnx.ml.ZipMap<classlabels_int64s = [5, 7]>(scores)
        }""")
    labels, chances = tilewright.InferenceSession(model.SerializeToString()).run(None, {"x": [[1], [-1]]})
    assert (labels.tolist(), chances) == ([7, 5], [{5: -2, 7: 2}, {5: 2, 7: 1}])


def test_equal_votes_tie_as_in_onnx_runtime():
    attributes = trees("class", 60, 3, LAYOUTS["sparse"], weigh=lambda _: 1 / 60)
    model, _ = node("TreeEnsembleClassifier", ROWS, dynamic=[0], classlabels_int64s=[0, 1, 2], **attributes)
    agree(model, [rows(300)], *([rows(5)] for _ in range(20)), tolerance=0)


@pytest.mark.parametrize("count", [5, 40])
def test_the_new_op_tests_membership_of_sets(count):
    model = node(
        "TreeEnsemble",
        rows(count, F64),
        n_targets=2,
        tree_roots=[0, 2],
        post_transform=3,
        nodes_modes=numpy_helper.from_array(np.uint8([6, 1, 6])),
        nodes_featureids=[0, 1, 2],
        nodes_splits=numpy_helper.from_array(F64([0, 1, 0])),
        nodes_missing_value_tracks_true=[1, 0, 0],
        nodes_truenodeids=[1, 1, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[0, 2, 4],
        nodes_falseleafs=[1, 1, 1],
        membership_values=numpy_helper.from_array(F64([1, 2, -1, NAN, 0.5, NAN])),
        leaf_targetids=[0, 1, 0, 1, 1],
        leaf_weights=numpy_helper.from_array(floats(5, dtype=F64)),
    )
    agree(*model)


def regressor(count, depth, **options):
    attributes = trees("target", count, depth, lambda *_: [0], **options)
    return node("TreeEnsembleRegressor", rows(50), dynamic=[0], n_targets=1, **attributes)


def test_the_code_does_not_grow_with_the_trees():
    models = regressor(3, 7), regressor(30, 9), regressor(2, 500, split=0)
    assert len({sum(1 for _ in importer.read(model).walk()) for model, _ in models}) == 1
    agree(*models[2])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 0, "a tree has a cycle"),
        ("nodes_falsenodeids", 99, "names a node that its tree does not have"),
        ("nodes_featureids", 4, "more features than the input has"),
        ("nodes_featureids", -1, "negative number"),
        ("target_ids", 1, "a target that is not among the 1"),
    ],
)
def test_a_damaged_tree_is_refused(name, value, message):
    model, inputs = regressor(2, 2)
    next(each for each in model.graph.node[0].attribute if each.name == name).ints[0] = value
    with pytest.raises(tilewright.Error, match=message):
        tilewright.compile(model).main(*inputs)


def with_strings(text):
    header = '<ir_version: 10, opset_import: ["" : 19, "ai.onnx.ml" : 3]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def test_strings_and_dictionaries_come_out_as_in_onnx_runtime(tmp_path):
    model = with_strings(
        """g (string[n, 2] words) => (string[n] label, seq(map(string, float)) chances, string[n, 2] sizes)
        <string[1] missing = {""}, string[1] usual = {"é"}> {
            is_missing = Equal(words, missing)
            filled = Where(is_missing, usual, words)
            hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["é", "b"]>(filled)
            features = Flatten(hot)
            best, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["no", "yes"],
                coefficients = [1.0, 0.0, 2.0, 0.0, 0.0, 3.0, 0.0, 1.0], intercepts = [0.0, 0.5]>(features)
            label = Cast<to = 8>(best)
            chances = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(scores)
            codes = ai.onnx.ml.CategoryMapper<cats_strings = ["b", "c"], cats_int64s = [4, 2]>(words)
            sizes = ai.onnx.ml.LabelEncoder<keys_int64s = [2, 4], values_strings = ["S", "L"]>(codes)
        }"""
    )
    words = [["é", "b"], ["b", ""], ["c", "unseen"], ["", ""]]
    theirs = onnxruntime.InferenceSession(model)
    tilewright.compile(model).save(tmp_path / "model.twm")
    for source, feed in (
        (model, np.array(words, object)),
        (model, np.array(words)),
        (tmp_path / "model.twm", words),
    ):
        ours = tilewright.InferenceSession(source)
        assert repr(ours.run(None, {"words": feed})) == repr(theirs.run(None, {"words": feed}))
    for mine, other in zip(
        ours.get_inputs() + ours.get_outputs(), theirs.get_inputs() + theirs.get_outputs()
    ):
        assert (mine.name, mine.type, mine.shape) == (other.name, other.type, other.shape)
    with pytest.raises(tilewright.Error, match=r"must be a tensor\(string\)"):
        ours.run(None, {"words": integers(0, 2, 1, 2)})


@pytest.mark.parametrize(
    ("body", "message"),
    [("y = Cast<to = 1>(x)", "Cast of strings"), ("y = Identity(x)", "may repeat the strings of an input")],
)
def test_an_op_that_needs_the_letters_of_a_string_is_refused(body, message):
    with pytest.raises(tilewright.Error, match=message):
        tilewright.compile(with_strings(f"g (string[2] x) => (y) {{ {body} }}"))


def test_a_dictionary_is_an_input():
    model = with_strings("""g (map(string, float) x) => (float[1, 3] y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "a", "c"]>(x) }""")
    ours, theirs = tilewright.InferenceSession(model), onnxruntime.InferenceSession(model)
    assert ours.get_inputs()[0].type == theirs.get_inputs()[0].type
    for feed in {"a": 1.5, "b": 2.0, "unseen": 3.0}, {"c": 4.0}:
        assert repr(ours.run(None, {"x": feed})) == repr(theirs.run(None, {"x": feed}))
    with pytest.raises(tilewright.Error, match="must be one dictionary"):
        ours.run(None, {"x": [1.0, 2.0]})

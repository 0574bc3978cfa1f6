"""Exports of scikit-learn, XGBoost and LightGBM, run by our session and by ONNX Runtime's.

`pytest tests/onnx/exports.py` runs them. They take a minute, so the usual run leaves them out.
"""

# ruff: noqa: E402

import numpy as np
import onnxruntime
import pytest

import tilewright

for _name in ("skl2onnx", "onnxmltools", "xgboost", "lightgbm", "pandas"):
    pytest.importorskip(_name)

import lightgbm
import onnxmltools
import pandas
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import (
    calibration,
    cluster,
    compose,
    datasets,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

pytestmark = pytest.mark.filterwarnings("ignore")

X, THREE = datasets.make_classification(500, 8, n_informative=5, n_classes=3, random_state=0)
X = X.astype(np.float32)
HOLES = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.float32("nan"), X)
WHOLE = np.abs(X).round()
TWO, NAMES, REAL = THREE % 2 * 5 + 2, np.array(["cat", "dog", "émeu"])[THREE], X[:, 0] * X[:, 1] + THREE
PAIR = np.stack([REAL, X[:, 2]], 1)

ESTIMATORS = [
    (
        make_pipeline(
            impute.SimpleImputer(), preprocessing.StandardScaler(), linear_model.LogisticRegression()
        ),
        HOLES,
        NAMES,
    ),
    (
        make_pipeline(preprocessing.RobustScaler(), decomposition.PCA(4), linear_model.LogisticRegression()),
        X,
        TWO,
    ),
    (
        make_pipeline(
            preprocessing.MinMaxScaler(), feature_selection.SelectKBest(k=3), linear_model.Perceptron()
        ),
        X,
        THREE,
    ),
    (
        make_pipeline(preprocessing.Normalizer(), preprocessing.PolynomialFeatures(), linear_model.Ridge()),
        X[:, :3],
        PAIR,
    ),
    (make_pipeline(preprocessing.Binarizer(), naive_bayes.BernoulliNB()), X, NAMES),
    (
        make_pipeline(preprocessing.KBinsDiscretizer(encode="onehot-dense"), linear_model.Lasso(0.01)),
        X[:, :2],
        REAL,
    ),
    (
        make_pipeline(preprocessing.OneHotEncoder(handle_unknown="ignore"), linear_model.RidgeClassifier()),
        WHOLE.astype(np.int64),
        TWO,
    ),
    (linear_model.SGDClassifier("modified_huber", random_state=0), X, THREE),
    (linear_model.LinearRegression(), X.astype(np.float64), REAL),
    (linear_model.PoissonRegressor(), X, THREE),
    (discriminant_analysis.LinearDiscriminantAnalysis(), X, NAMES),
    (naive_bayes.GaussianNB(), X, THREE),
    (svm.SVC(), X, NAMES),
    (svm.SVC(kernel="poly"), X, TWO),
    (svm.SVC(probability=True, random_state=0), X, THREE),
    (svm.NuSVC(kernel="sigmoid", probability=True, random_state=0), X, TWO),
    (svm.SVR(), X, REAL),
    (svm.OneClassSVM(), X, None),
    (tree.DecisionTreeClassifier(random_state=0), HOLES, NAMES),
    (tree.DecisionTreeRegressor(random_state=0), X, PAIR),
    (tree.DecisionTreeClassifier(random_state=0), X, np.stack([THREE[::-1], THREE], 1)),
    (ensemble.RandomForestClassifier(20, random_state=0), X, TWO),
    (ensemble.RandomForestClassifier(20, random_state=0), WHOLE.astype(np.int64), NAMES),
    (ensemble.ExtraTreesRegressor(10, random_state=0), X, REAL),
    (ensemble.GradientBoostingClassifier(n_estimators=10), X, TWO),
    (ensemble.GradientBoostingClassifier(n_estimators=10), X, NAMES),
    (ensemble.HistGradientBoostingClassifier(max_iter=10), HOLES, THREE),
    (ensemble.HistGradientBoostingRegressor(max_iter=10), HOLES, REAL),
    (ensemble.AdaBoostClassifier(n_estimators=4, random_state=0), X, THREE),
    (ensemble.AdaBoostRegressor(n_estimators=4, random_state=0), X, REAL),
    (ensemble.BaggingClassifier(n_estimators=3, random_state=0), X, THREE),
    (ensemble.IsolationForest(n_estimators=3, random_state=0), X, None),
    (
        ensemble.StackingClassifier(
            [("a", naive_bayes.GaussianNB()), ("b", tree.DecisionTreeClassifier(max_depth=3))]
        ),
        X,
        NAMES,
    ),
    (calibration.CalibratedClassifierCV(svm.LinearSVC(), method="isotonic", cv=2), X, TWO),
    (multiclass.OneVsRestClassifier(linear_model.LogisticRegression()), X, NAMES),
    (neighbors.KNeighborsClassifier(), X, NAMES),
    (neural_network.MLPClassifier(8, max_iter=20, random_state=0), X, NAMES),
    (cluster.KMeans(3, random_state=0), X, None),
    (mixture.GaussianMixture(2, random_state=0), X[:, :3], None),
]
BOOSTERS = [
    (xgboost.XGBClassifier(n_estimators=10, n_jobs=1), THREE % 2),
    (xgboost.XGBClassifier(n_estimators=10, n_jobs=1), THREE),
    (xgboost.XGBRegressor(n_estimators=10, n_jobs=1, objective="count:poisson"), THREE),
    (xgboost.XGBRFClassifier(n_estimators=5, n_jobs=1), THREE),
    (lightgbm.LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1), TWO),
    (lightgbm.LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1), NAMES),
    (lightgbm.LGBMRegressor(n_estimators=10, n_jobs=1, verbose=-1, min_data_per_group=5), REAL),
]


def name_of(value):
    return type(value[-1] if hasattr(value, "steps") else value).__name__ if hasattr(value, "fit") else ""


def agree(model, columns):
    """On rows that the model was not fitted to: one, and many."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    ours, theirs = (
        each.InferenceSession(model.SerializeToString(), options) for each in (tilewright, onnxruntime)
    )
    assert [(x.name, x.type) for x in ours.get_outputs()] == [(x.name, x.type) for x in theirs.get_outputs()]
    for count in (1, 200):
        feed = {name: column[-count:] for name, column in columns.items()}
        for result, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert type(result) is type(expected)
            if isinstance(expected, list) and isinstance(expected[0], dict):
                assert result == [pytest.approx(row, abs=1e-4) for row in expected]
            elif isinstance(expected, list):
                np.testing.assert_allclose(np.hstack(result), np.hstack(expected), 1e-4, 1e-4, strict=True)
            elif expected.dtype.kind == "f":
                np.testing.assert_allclose(result, expected, 1e-4, 1e-4, strict=True)
            else:
                np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(("estimator", "x", "y"), ESTIMATORS, ids=name_of)
def test_scikit_learn(estimator, x, y):
    estimator.fit(x[:300], None if y is None else y[:300])
    options = {"zipmap": False} if np.ndim(y) == 2 and hasattr(estimator, "classes_") else None
    agree(
        skl2onnx.to_onnx(estimator, x[:1], options=options, target_opset={"": 18, "ai.onnx.ml": 3}), {"X": x}
    )


@pytest.mark.parametrize(("booster", "y"), BOOSTERS, ids=name_of)
def test_boosters_with_missing_values_and_categories(booster, y):
    x, is_light = np.hstack([WHOLE[:, :1], HOLES]), isinstance(booster, lightgbm.LGBMModel)
    booster.fit(x[:300], y[:300], **({"categorical_feature": [0]} if is_light else {}))
    convert = onnxmltools.convert_lightgbm if is_light else onnxmltools.convert_xgboost
    agree(convert(booster, initial_types=[("X", FloatTensorType([None, 9]))]), {"X": x})


def test_a_table_with_columns_of_strings():
    towns = np.array(["Oslo", "Bern", "", "Graz", "Pisa", "Riga"], object)[
        WHOLE[:, 1].astype(int).clip(max=5)
    ]
    columns = {
        "age": HOLES[:, 0],
        "rooms": WHOLE[:, 2].astype(np.int64),
        "town": towns,
        "pet": NAMES.astype(object),
    }
    frame = pandas.DataFrame(columns).astype({"town": object, "pet": object})
    filled = impute.SimpleImputer(missing_values="", strategy="constant", fill_value="none")
    encoder = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), ["age"]),
        (make_pipeline(filled, preprocessing.OneHotEncoder(handle_unknown="ignore")), ["town"]),
        (preprocessing.OrdinalEncoder(), ["pet"]),
        (preprocessing.TargetEncoder(), ["rooms"]),
    )
    model = make_pipeline(encoder, ensemble.RandomForestClassifier(5, random_state=0)).fit(
        frame[:300], TWO[:300]
    )
    agree(skl2onnx.to_onnx(model, frame[:1]), {name: column[:, None] for name, column in columns.items()})

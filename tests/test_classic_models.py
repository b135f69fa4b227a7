"""Models of scikit-learn, XGBoost and LightGBM as their exporters write them by default."""

import pkgutil
import warnings

import numpy as np
import pytest

import opweld.ort
from test_onnx_ml import agree

pytestmark = pytest.mark.full

FEW = {"n_estimators": 9}
CLASSIFIERS = {
    "calibration.CalibratedClassifierCV": {"cv": 2},
    "discriminant_analysis.LinearDiscriminantAnalysis": {},
    "ensemble.AdaBoostClassifier": {"n_estimators": 3},
    "ensemble.BaggingClassifier": {"n_estimators": 3},
    "ensemble.GradientBoostingClassifier": FEW,
    "ensemble.RandomForestClassifier": FEW,
    "linear_model.LogisticRegression": {},
    "linear_model.RidgeClassifier": {},
    "linear_model.SGDClassifier": {"loss": "log_loss"},
    "naive_bayes.GaussianNB": {},
    "neighbors.KNeighborsClassifier": {},
    "neural_network.MLPClassifier": {"max_iter": 20},
    "svm.NuSVC": {"kernel": "poly", "nu": 0.3},
    "svm.SVC": {"probability": True},
}
OTHERS = {
    "cluster.KMeans": {"n_clusters": 3},
    "decomposition.PCA": {},
    "ensemble.ExtraTreesRegressor": FEW,
    "ensemble.IsolationForest": {"n_estimators": 3},
    "impute.SimpleImputer": {},
    "linear_model.Ridge": {},
    "mixture.GaussianMixture": {"n_components": 2},
    "preprocessing.KBinsDiscretizer": {"encode": "ordinal"},
    "preprocessing.Normalizer": {},
    "preprocessing.RobustScaler": {},
    "svm.OneClassSVM": {},
    "svm.SVR": {},
}
random = np.random.default_rng(0)
X = random.normal(size=(400, 6)).astype("f4")
TARGET = X[:, 0] + X[:, 1] * X[:, 2]
LABELS = {
    "two": np.where(TARGET > 0, 3, 8),
    "three": np.array(list("cab"))[np.digitize(TARGET, [-1, 1])],
}


@pytest.fixture(autouse=True)
def exporter():
    warnings.simplefilter("ignore")
    return pytest.importorskip("skl2onnx")


def session_of(model):
    return opweld.ort.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("classes", LABELS)
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_classifiers(exporter, kind, classes):
    fitted = pkgutil.resolve_name(f"sklearn.{kind}")(**CLASSIFIERS[kind])
    model = exporter.to_onnx(fitted.fit(X[99:], LABELS[classes][99:]), X[:1])
    agree(model, {"X": X[:99]}, 1e-4)
    labels, _ = session_of(model).run(None, {"X": X[:99]})
    assert labels.tolist() == fitted.predict(X[:99]).tolist()


@pytest.mark.parametrize("kind", OTHERS)
def test_regressors_and_transformers(exporter, kind):
    fitted = pkgutil.resolve_name(f"sklearn.{kind}")(**OTHERS[kind]).fit(X[99:], TARGET[99:])
    model = exporter.to_onnx(fitted, X[:1], target_opset={"": 19, "ai.onnx.ml": 3})
    agree(model, {"X": X[:99]}, 1e-4)


@pytest.mark.parametrize("kind", ["OneHotEncoder", "OrdinalEncoder"])
def test_columns_of_strings(exporter, kind):
    from skl2onnx.common.data_types import StringTensorType
    from sklearn import linear_model, pipeline, preprocessing

    x = random.choice(["red", "green", "blue", ""], (400, 2)).astype(object)
    steps = getattr(preprocessing, kind)(), linear_model.LogisticRegression()
    fitted = pipeline.make_pipeline(*steps).fit(x, LABELS["three"])
    agree(exporter.to_onnx(fitted, initial_types=[("x", StringTensorType([None, 2]))]), {"x": x})


@pytest.mark.parametrize("classes", LABELS)
@pytest.mark.parametrize("kind", ["xgboost.XGBClassifier", "lightgbm.LGBMClassifier"])
def test_boosted_trees_with_missing_values(kind, classes):
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    x = np.where(random.random(X.shape) < 0.1, np.nan, X).astype("f4")
    x[:, 1] = np.digitize(X[:, 1], np.linspace(-2, 2, 7))
    y = np.unique(LABELS[classes], return_inverse=True)[1]
    library = kind.split(".")[0]
    categories = {"categorical_feature": [1]} if library == "lightgbm" else {}
    fitted = pkgutil.resolve_name(kind)(n_estimators=20, n_jobs=1).fit(x, y, **categories)
    types = [("x", FloatTensorType([None, 6]))]
    model = getattr(onnxmltools, f"convert_{library}")(fitted, initial_types=types)
    labels, chances = session_of(model).run(None, {"x": x})
    rows = [list(row.values()) if isinstance(row, dict) else row for row in chances]
    np.testing.assert_allclose(rows, fitted.predict_proba(x), atol=1e-5)
    assert labels.tolist() == fitted.predict(x).tolist()

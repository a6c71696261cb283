import pickle

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes, load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from lit_d2l import TableClassifier, TableRegressor

QUICK = {"folds": 2, "max_epochs": 10}


@parametrize_with_checks(
    [TableRegressor(**QUICK), TableClassifier(**QUICK)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "folds and batches are drawn by a row's place",
        "check_methods_sample_order_invariance": "asks for more digits than float32 holds",
    },
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_order_of_rows_changes_no_more_than_rounding():
    x, y = load_wine(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    for predict in (
        TableRegressor(**QUICK).fit(x, y).predict,
        TableClassifier(**QUICK).fit(x, y).predict_proba,
    ):
        np.testing.assert_allclose(predict(x[order]), predict(x)[order], atol=1e-6)


def test_the_regressor_is_as_good_as_ridge_on_a_linear_table():
    x, new, y, truth = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
    ours, ridge = (make_pipeline(StandardScaler(), m).fit(x, y) for m in (TableRegressor(), Ridge()))
    assert ours.score(new, truth) > ridge.score(new, truth) - 0.05


def test_the_classifier_keeps_its_labels_in_a_pipeline():
    x, y = load_wine(return_X_y=True)
    x, new, y, truth = train_test_split(x, np.array(["z", "NA", "007"])[y], random_state=0)
    pipeline = make_pipeline(StandardScaler(), PCA(4), TableClassifier(**QUICK)).fit(x, y)
    assert pipeline.score(new, truth) > 0.85
    assert (pipeline.classes_[pipeline.predict_proba(new).argmax(1)] == pipeline.predict(new)).all()


def test_a_frame_may_hold_text_and_gaps_and_stays_out_of_the_pickle():
    generator = np.random.default_rng(0)
    town = generator.choice(["Oslo", "Bern"], 200)
    frame = pd.DataFrame({"town": town, "size": generator.random(200)}, index=generator.permutation(200))
    frame["user_id"] = [f"secret{n}" for n in range(200)]
    frame.loc[:9, "size"] = np.nan
    price = pd.Series(100.0 * (town == "Oslo") + generator.random(200), frame.index)
    stored = pickle.dumps(TableRegressor(**QUICK).fit(frame, price))
    assert pickle.loads(stored).score(frame, price) > 0.9
    assert b"secret" not in stored

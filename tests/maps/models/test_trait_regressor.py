import numpy as np
import pandas as pd
import pytest
from dask_ml.model_selection import GridSearchCV
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gaussian_worlds import simulate
from leafscape.errors import InputError
from leafscape.maps.estimator import TraitRegressor

NO_LATITUDE = "its first column lies near 100, which is no latitude"
CANNOT_APPLY = {
    "check_fit_idempotent": NO_LATITUDE,
    "check_fit_check_is_fitted": NO_LATITUDE,
    "check_n_features_in": NO_LATITUDE,
}


@pytest.fixture(scope="module")
def notebook_data():
    data = simulate(5, sites=200)[0]
    columns = {"lat": data.lat, "lon": data.lon, "pft": data.pft + 1, "rain": data.covariates[:, 1]}
    return pd.DataFrame(columns), np.exp(data.values[:, 0]), data.cell


def test_it_passes_scikit_learns_checks():
    check_estimator(
        TraitRegressor(effective_draws=20), expected_failed_checks=CANNOT_APPLY, on_skip=None
    )


def test_it_is_tuned_in_a_pipeline_by_dask_ml(notebook_data):
    X, y, cell = notebook_data
    scale = ColumnTransformer(
        [("rain", StandardScaler(), ["rain"])],
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    pipeline = Pipeline([("scale", scale), ("map", TraitRegressor())])
    grid = {"map__model": ["linear_narrow", "pooled"]}
    search = GridSearchCV(pipeline, grid, cv=GroupKFold(3), scheduler="synchronous")
    linear, pooled = search.fit(X, y, groups=cell).cv_results_["mean_test_score"]
    assert pooled > linear + 0.05
    assert search.predict(X).shape == y.shape


def test_columns_go_by_name_or_else_by_position(notebook_data):
    X, y, _ = notebook_data
    plain = X[["lat", "lon", "rain"]]
    from_array, named = (TraitRegressor().fit(each, y) for each in (plain.to_numpy(), plain))
    expected = from_array.predict(plain.to_numpy())
    np.testing.assert_allclose(named.predict(plain.iloc[:, ::-1]), expected)
    np.testing.assert_allclose(named.predict(plain.to_numpy()), expected)
    assert named.feature_names_in_.tolist() == ["lat", "lon", "rain"]


def test_it_names_what_is_wrong(notebook_data):
    X, y, _ = notebook_data
    for inputs, values, settings, message in [
        (X, -y, {}, 'distribution="normal"'),
        (X.drop(columns="pft"), y, {}, "needs the columns"),
        (X.assign(pft="cactus"), y, {}, "'cactus' is not a PFT"),
        (X.assign(rain=np.nan), y, {}, "finite"),
        (X.assign(rain="wet"), y, {}, "finite"),
        (X, y, {"neighbours": 0}, "neighbours"),
        (X, y, {"range_km": (500, 20)}, "shortest,longest"),
    ]:
        with pytest.raises(InputError, match=message):
            TraitRegressor("linear_narrow", **settings).fit(inputs, values)

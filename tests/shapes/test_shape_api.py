import dask.array
import numpy as np
import pytest
import xarray as xr
from dask_ml.model_selection import GridSearchCV
from drawn_leaves import Scene, area, blade, leaf
from sklearn.base import clone
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from leafscape import InputError
from leafscape.shapes import EulerCurves, describe_leaves, find_leaves, measure_leaves

SHAPES = blade(450, 130), blade(170, 300, 260, 120, 110)


def test_an_image_gives_the_same_leaves_in_any_form(tmp_path):
    image = Scene().paint(SHAPES[0]).paint(SHAPES[1]).image()
    image.save(tmp_path / "scan.png")
    pixels, expected = np.asarray(image), find_leaves(tmp_path / "scan.png")
    assert [area(x) for x in expected] == pytest.approx([area(x) for x in SHAPES], rel=0.01)
    labelled = xr.DataArray(pixels, dims=("y", "x", "band")).transpose("band", "x", "y")
    for form in (image, pixels, pixels / 255, pixels.astype(int), labelled):
        for found, outline in zip(find_leaves(form), expected, strict=True):
            np.testing.assert_allclose(found, outline)
    assert len(find_leaves(pixels[..., 0] < 128)) == 2
    assert find_leaves(np.full((50, 50, 3), 255, np.uint8)) == []
    by_image, by_outlines = measure_leaves(pixels), measure_leaves(expected)
    np.testing.assert_allclose(by_image["perimeter"], by_outlines["perimeter"], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: find_leaves("absent.png"), "no such file"),
        (lambda: find_leaves(np.zeros((3, 40, 50))), "channels last"),
        (lambda: measure_leaves(np.zeros((40, 50))), "no leaf could be read"),
        (lambda: measure_leaves([leaf(1)[:250]]), "outline 0: an open curve"),
        (lambda: describe_leaves(leaf(1), ringz=3), "ringz"),
        (lambda: EulerCurves(rings=0).fit([leaf(1)]), "rings"),
        (lambda: EulerCurves().transform(leaf(1)), r"need an \(n, 2\) array"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_transformer_gives_the_curves_of_the_job_and_keeps_labels():
    outlines = np.array([leaf(seed) for seed in range(4)])
    expected = describe_leaves(outlines, thresholds=50)["euler_characteristic"]
    curves = EulerCurves(thresholds=50)
    rows = curves.fit_transform(list(outlines))
    assert np.mean(rows == expected.to_numpy().reshape(4, -1)) > 0.999
    lazy = dask.array.from_array(outlines, chunks=(3, 100, 1))
    given = xr.DataArray(lazy, {"leaf": list("abcd")}, ("leaf", "point", "axis"))
    found = curves.transform(given.transpose("axis", "leaf", "point"))
    assert found.chunks
    np.testing.assert_array_equal(found.sel(leaf="c"), rows[2])
    assert list(curves.set_output(transform="pandas").transform(outlines))[49] == "ring1_0"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_transformer_follows_scikit_learns_rules():
    """Every check that feeds it a matrix cannot apply, since a row of numbers is no outline."""
    estimator_checks.check_estimator(EulerCurves())
    for name in (
        "no_attributes_set_in_init",
        "parameters_default_constructible",
        "get_params_invariance",
        "set_params",
        "estimator_repr",
        "valid_tag_types",
        "mixin_order",
    ):
        getattr(estimator_checks, f"check_{name}")("EulerCurves", EulerCurves())
    assert clone(EulerCurves(rings=3)).rings == 3


def test_the_transformer_is_tuned_in_a_pipeline():
    families = np.arange(18) % 2
    outlines = [leaf(seed, family)[:: 1 + seed % 2] for seed, family in enumerate(families)]
    pipeline = make_pipeline(EulerCurves(thresholds=30), KNeighborsClassifier(1))
    search = GridSearchCV(
        pipeline, {"eulercurves__rings": [1, 16]}, cv=GroupKFold(3), scheduler="sync"
    )
    search.fit(outlines, families, groups=np.arange(18) // 6)
    assert search.best_params_ == {"eulercurves__rings": 16}
    assert search.best_score_ > 0.9

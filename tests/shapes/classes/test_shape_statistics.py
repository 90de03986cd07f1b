import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from leafscape.shapes.classes.kernels import discriminant, diversity
from leafscape.shapes.morphospace import kernels as components


def clusters(seed, classes, columns, apart=0.7):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), rng.integers(2, 14, classes))
    features = (
        rng.normal(size=(len(labels), columns))
        + apart * rng.normal(size=(classes, columns))[labels]
    )
    return features * 10.0 ** rng.integers(-2, 3, columns) + 50, labels


@pytest.mark.parametrize(("classes", "columns"), [(3, 5), (8, 3), (6, 12)])
@pytest.mark.filterwarnings("ignore:Only one sample")
def test_leave_one_out_equals_refitting_scikit_learn(classes, columns):
    features, labels = clusters(classes, classes, columns)
    model = LinearDiscriminantAnalysis(priors=np.full(classes, 1 / classes), tol=1e-10)
    refitted = [
        model.fit(np.delete(features, row, 0), np.delete(labels, row)).predict(features[[row]])[0]
        for row in range(len(labels))
    ]
    whitened = discriminant.whiten(features, np.zeros(columns))
    assert discriminant.leave_one_out(whitened, labels).tolist() == refitted
    assert 0 < np.mean(refitted == labels) < 1


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(2, 6), st.integers(1, 80))
def test_leave_one_out_equals_refitting_with_a_ridge(seed, classes, columns):
    features, labels = clusters(seed, classes, columns, apart=0.3)
    ridge = 3 * features.var(axis=0)
    refitted = [
        discriminant.fit(np.delete(features, row, 0), np.delete(labels, row), classes, ridge)
        .scores(features[row])
        .argmax()
        for row in range(len(labels))
    ]
    whitened = discriminant.whiten(features, ridge)
    assert discriminant.leave_one_out(whitened, labels).tolist() == refitted


@given(st.integers(0, 999), st.integers(2, 30), st.integers(1, 60), st.booleans())
def test_the_quick_count_of_hits_equals_the_full_one(seed, classes, columns, shuffled):
    features, labels = clusters(seed, classes, columns)
    labels = np.random.default_rng(seed).permutation(labels) if shuffled else labels
    whitened = discriminant.whiten(features, features.var(axis=0))
    right = discriminant.leave_one_out(whitened, labels) == labels
    hits, _ = discriminant.permuted_hits(whitened, whitened.astype(np.float32), labels)
    assert hits.tolist() == np.bincount(labels, right).tolist()


def test_constant_and_repeated_descriptors_change_no_prediction():
    features, labels = clusters(1, 5, 3)
    padded = np.column_stack([features, features[:, 0], np.full(len(labels), 7.0)])
    plain, both = (
        discriminant.leave_one_out(discriminant.whiten(x, np.zeros(x.shape[1])), labels)
        for x in (features, padded)
    )
    np.testing.assert_array_equal(plain, both)


def test_exact_components_equal_scikit_learns():
    rng = np.random.default_rng(0)
    curves = (rng.normal(size=(60, 300)) * 20 / np.arange(1, 301)).round().astype(np.float32)
    space = components.exact_components(curves, 0.95)
    expected = PCA(0.95).fit(curves.astype(float))
    np.testing.assert_allclose(space.variance, expected.explained_variance_, rtol=1e-4)
    np.testing.assert_allclose(space.project(curves)[0], expected.transform(curves), atol=2e-3)


def test_diversity_is_the_residual_of_median_rank_on_log_count():
    counts, spreads = np.array([20, 40, 80, 160, 50]), np.array([1, 2, 4, 8, 16])
    labels = np.repeat(np.arange(5), counts)
    scores = np.random.default_rng(0).normal(size=(len(labels), 9)) * spreads[labels, None]
    result = diversity.class_diversity(scores, labels)
    assert result.median_rank.tolist() == [5, 4, 3, 2, 1]
    line = scipy.stats.linregress(np.log10(counts), -result.median_rank)
    expected = -result.median_rank - line.intercept - line.slope * np.log10(counts)
    np.testing.assert_allclose(result.residual, expected, atol=1e-8)
    assert result.residual.argmax() == 4
    assert diversity.signed_rank_p(np.arange(1.0, 7)) == pytest.approx(2 / 2**6)

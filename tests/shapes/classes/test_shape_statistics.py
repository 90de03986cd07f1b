import numpy as np
import pytest
import scipy.stats
from drawn_leaves import leaf
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from leafscape.shapes.classes import classification
from leafscape.shapes.classes.kernels import discriminant, diversity, permutation
from leafscape.shapes.classes.kernels.procrustes import mean_outline
from leafscape.shapes.descriptors.kernels.euler import normalise
from leafscape.shapes.morphospace import kernels as components
from leafscape.shapes.outlines.kernels.geometry import as_complex, resample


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


def null_design(rng, kind):
    """Plants that differ, and a treatment that does nothing."""
    plants = int(rng.integers(10, 17))
    groups = np.repeat(np.arange(plants), rng.integers(3, 8, plants))
    labels = (groups % 2) if kind == "between" else np.arange(len(groups)) % 2
    if kind == "both":
        labels = np.where(groups < 6, groups % 2, labels)
    features = (
        rng.normal(size=(len(groups), 6)) + 3 * rng.random() * rng.normal(size=(plants, 6))[groups]
    )
    return features, permutation.Design.of(labels, groups)


def p_values(features, design, count, seed=0):
    matrices = [(discriminant.whiten(features, np.zeros(6)), features - features.mean(axis=0))]
    [(_, statistics, explained)] = classification._permute(
        range(-1, count), (design, matrices), seed
    )
    return [permutation.p_value(x[0], x[1:]) for x in (statistics, np.array(explained)[:, None])]


def test_one_null_design_in_twenty_is_significant():
    rng, kinds = np.random.default_rng(0), ["between", "between", "within", "both"] * 250
    found = [p_values(*null_design(rng, kind), 19, seed) for seed, kind in enumerate(kinds)]
    assert np.mean(np.array(found) <= 0.05, axis=0) == pytest.approx([0.05, 0.05], abs=0.02)


@pytest.mark.parametrize("kind", ["between", "within", "both"])
def test_a_real_effect_is_found_and_groups_stay_whole(kind):
    features, design = null_design(np.random.default_rng(1), kind)
    assert max(p_values(features + 6 * design.labels[:, None], design, 99)) < 0.05
    labels, whole = design.permuted(np.random.default_rng(0)), design.group_of >= 0
    assert len(set(zip(design.group_of[whole], labels[whole], strict=True))) == len(design.whole)
    before, after = (
        np.bincount(design.mixed_groups, x[design.mixed]) for x in (design.labels, labels)
    )
    np.testing.assert_array_equal(before, after)


def test_permanova_equals_andersons_sums_of_distances():
    features, labels = clusters(2, 4, 5)
    squares = ((features[:, None] - features) ** 2).sum(axis=2) / 2
    within = sum(squares[labels == k][:, labels == k].sum() / np.sum(labels == k) for k in range(4))
    found = permutation.between_classes(features - features.mean(axis=0), labels)
    assert found == pytest.approx(squares.sum() / len(labels) - within)


def test_new_leaves_of_a_class_are_near_it_and_others_are_not():
    rng = np.random.default_rng(0)
    labels, means = np.arange(400) % 4, 6 * rng.normal(size=(4, 12))
    features, fresh = means[labels] + rng.normal(size=(2, 400, 12))
    classifier = discriminant.fit(features, labels, 4, np.zeros(12))
    spread = discriminant.spread_of(features, labels, np.zeros(12))
    between = means[:2].mean(axis=0) + rng.normal(size=(50, 12))
    near, far = (spread.is_unlike(x, classifier.scores(x)) for x in (fresh, between))
    assert spread.limits == pytest.approx([scipy.stats.chi2.ppf(0.99, 12)] * 4, rel=0.25)
    assert near.mean() < 0.03
    assert far.all()


def test_the_mean_of_turned_and_restarted_copies_is_their_shape():
    rng, shape = np.random.default_rng(0), as_complex(normalise(resample(leaf(3), 256)))
    copies = [
        np.roll(shape, start) * np.exp(rng.normal() + 6j * rng.random())
        for start in range(0, 256, 16)
    ]
    mean = mean_outline(np.array(copies) + 5 + 0.01 * rng.normal(size=(16, 256)))
    np.testing.assert_allclose(np.sort(np.abs(mean)), np.sort(np.abs(shape)), atol=0.02)

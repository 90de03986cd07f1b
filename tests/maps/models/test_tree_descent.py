import numpy as np
import pytest

from leafscape.maps.models.kernels.growing import grow_tree
from leafscape.maps.models.kernels.trees import Trees


def one_by_one(trees, row):
    leaves = []
    for node in trees.roots:
        while trees.children[node, 0] != node:
            node = trees.children[node, int(row[trees.feature[node]] > trees.threshold[node])]
        leaves.append(trees.value[node])
    return np.mean(leaves)


@pytest.mark.parametrize(("rows", "endings"), [(1, 1), (64, 3), (150, 7), (5, 70)])
def test_sets_of_rows_reach_the_leaves_that_each_would_alone(rows, endings):
    rng = np.random.default_rng(rows)
    known, ones = rng.normal(size=(5, 300)), np.ones(300)
    rules = {"share": 0.6, "cuts": 1, "smallest_leaf": 1}
    trees = Trees.joined(
        grow_tree(known.T, known.sum(axis=0), ones, ones, rng, **rules) for _ in "abc"
    )
    first = rng.normal(0, 0.2, (rows, 3)).cumsum(axis=0).astype("f4")
    first[rows // 2, 1] = np.nan
    last = rng.normal(size=(endings, 2)).astype("f4")
    expected = [[one_by_one(trees, np.r_[row, ending]) for ending in last] for row in first]
    np.testing.assert_allclose(trees.predict_each(first, last), expected, rtol=1e-12)

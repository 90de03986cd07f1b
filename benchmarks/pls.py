"""Cross-validation of PLS with 30 factors, beside ikpls's fast cross-validation and scikit-learn.

All three run on one thread, on the same simulated spectra, and must give the same predictions.
Times are CPU seconds, which on one thread are those of an idle machine.
ikpls gets the faster of its two algorithms. scikit-learn is timed on a few folds and scaled up.
"""

import contextlib
import io
import json
import time
from functools import partial

import numpy as np
from ikpls.fast_cross_validation.numpy import PLS as FastCrossValidation
from sklearn.cross_decomposition import PLSRegression
from threadpoolctl import threadpool_limits

from leafscape.simulate.kernels.spectra import simulate_library
from leafscape.spectra.pls.kernels.fast_pls import held_out_predictions
from leafscape.spectra.validation.kernels.folds import rows_by_fold
from leafscape.stats.folds import codes

FACTORS = 30
GROUPS = 59
CASES = [(987, 700, "leave one out"), (987, 700, "59 groups"), (3000, 2151, "59 groups")]
SCIKIT_LEARN_FOLDS = 2
LARGEST_DIFFERENCE = 1e-7  # in standard deviations of the trait
REPEATS, ENOUGH_SECONDS = 9, 4


def ours(spectra, trait, folds):
    return held_out_predictions(spectra, trait, rows_by_fold(folds), FACTORS)


def ikpls(spectra, trait, folds, algorithm):
    model = FastCrossValidation(algorithm=algorithm, scale_X=False, scale_Y=False)
    with contextlib.redirect_stdout(io.StringIO()):
        results = model.cross_validate(
            spectra, trait, FACTORS, folds, lambda _, predicted: predicted, n_jobs=1, verbose=0
        )
    return [results[fold].swapaxes(0, 1) for fold in sorted(results)]


def scikit_learn(spectra, trait, folds):
    predictions = []
    for fold in range(SCIKIT_LEARN_FOLDS):
        out = folds == fold
        model = PLSRegression(FACTORS, scale=False).fit(spectra[~out], trait[~out])
        parts = model.transform(spectra[out]) * model.y_loadings_
        predictions.append(trait[~out].mean() + parts.cumsum(axis=1)[:, :, None])
    return predictions


def timed(function, *arguments, repeats=REPEATS):
    """The best of several runs, or a single run if it is long."""
    seconds = []
    while len(seconds) < repeats and sum(seconds) < ENOUGH_SECONDS:
        start = time.process_time()
        result = function(*arguments)
        seconds.append(time.process_time() - start)
    return min(seconds), result


def largest_difference(mine, theirs):
    return float(np.max([np.abs(a - b).max() for a, b in zip(mine, theirs, strict=False)]))


def measure(samples, bands, scheme):
    wavelengths = np.linspace(400, 2500, bands)
    _, spectra, columns = simulate_library(0, samples, sites=GROUPS, wavelengths=wavelengths)
    folds = np.arange(samples) if scheme == "leave one out" else codes(columns["site"])
    data = (spectra, columns["leaf_n"], folds)
    ours(spectra[:50, :20], columns["leaf_n"][:50], np.arange(50))  # compiles
    seconds, predictions = timed(ours, *data)
    peers = [timed(partial(ikpls, algorithm=algorithm), *data) for algorithm in (1, 2)]
    plain_seconds, plain = timed(scikit_learn, *data, repeats=1)
    from_plain = largest_difference(predictions, plain) / data[1].std()
    from_ikpls = max(largest_difference(predictions, own) for _, own in peers) / data[1].std()
    if not (difference := max(from_plain, from_ikpls)) < LARGEST_DIFFERENCE:
        raise SystemExit(f"{samples} x {bands}, {scheme}: predictions differ by {difference:g}")
    peer_seconds = min(peer for peer, _ in peers)
    return {
        "case": f"{samples} x {bands}, {scheme}",
        "leafscape_seconds": round(seconds, 4),
        "ikpls_seconds": round(peer_seconds, 4),
        "ikpls_default_algorithm_seconds": round(peers[0][0], 4),
        "scikit_learn_seconds_scaled": round(plain_seconds / len(plain) * len(predictions), 1),
        "difference_from_ikpls": from_ikpls,
        "difference_from_scikit_learn": from_plain,
        "speedup": round(peer_seconds / seconds, 2),
    }


def main():
    results = []
    with threadpool_limits(1):
        for case in CASES:
            results.append(measure(*case))
            print(", ".join(f"{name} {value}" for name, value in results[-1].items()), flush=True)
    speedup = min(result["speedup"] for result in results)
    print(json.dumps({"speedup": speedup, "threads": 1, "cases": results}))


if __name__ == "__main__":
    main()

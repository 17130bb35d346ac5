"""Cross-validating a linear model, beside scikit-learn.

`python -m benchmarks.learning` prints a Markdown table. Ours starts from a table and a formula, and
scikit-learn from ready arrays. Both use the same consecutive folds.
"""

import time
from statistics import median

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

import bayeslearn as bl

REPEATS = 5
# Rows, predictors and folds.
CASES = [(100, 3, 5), (100, 3, 10), (100, 3, 100), (3_000, 10, 10), (100_000, 30, 10)]


def timed(function):
    """The result, and the median time after a first call."""
    seconds = []
    for _ in range(1 + REPEATS):
        began = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - began)
    return result, median(seconds[1:])


def row(rows, predictors, folds):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, predictors))
    y = rng.normal(x.sum(axis=1))
    table = pd.DataFrame(x).add_prefix("x").assign(y=y)

    def ours(model):
        return timed(lambda: bl.learning.cross_validate(model, table, folds=folds, shuffle=False))

    theirs, peer = timed(lambda: cross_val_predict(LinearRegression(), x, y, cv=KFold(folds)))
    (flat, own), (_, bayesian) = ours("y ~ ."), ours(bl.Linear("y ~ ."))
    np.testing.assert_allclose(flat.predictions, theirs, atol=1e-9)
    cells = [f"{1e3 * each:.1f} ms ({peer / each:.1f}x)" for each in (own, bayesian)]
    return f"| {rows:,} x {predictors} | {folds} | {1e3 * peer:.1f} ms | {' | '.join(cells)} |"


def main():
    print("| Data | Folds | scikit-learn | Least squares | JZS prior |")
    print("| --- | --: | --: | --: | --: |")
    for case in CASES:
        print(row(*case))


if __name__ == "__main__":
    main()

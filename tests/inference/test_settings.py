import numpy as np
import pytest

import bayeslearn as bl

DATA = {"x": np.arange(6.0), "y": np.array([0.3, 1.2, -0.4, 0.9, 1.8, 0.1])}
LINE, LEVEL = bl.Linear("y ~ x"), bl.Linear("y ~ 1")
BOTH = {"line": LINE, "level": LEVEL}


def program(x, y):
    """The options are refused before it is run."""


def fits():
    return bl.fit(LINE, DATA), bl.fit(LEVEL, DATA)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bl.fit(bl.Linear, DATA), "class Linear itself"),
        (lambda: bl.fit(program, DATA, coords=["a"]), "coords is a dict"),
        (lambda: bl.fit(program, DATA, coords={"group": 3}), "coords is a dict"),
        (lambda: bl.fit(program, DATA, coords={"group": {"a", "b"}}), "coords is a dict"),
        (lambda: bl.fit(program, DATA, dims={"b": [["a"]]}), "a name for each axis"),
        (lambda: bl.fit(LINE, DATA, method=np.ones(2)), "method is one of"),
        (lambda: bl.fit(LINE, DATA, progress="no"), "True or False"),
        (lambda: bl.compare(BOTH, DATA, draw=10), "no option 'draw'. Did you mean 'draws'"),
        (lambda: bl.compare(BOTH, DATA, loo="no"), "True or False"),
        (lambda: bl.compare(BOTH, DATA, shared=None), "a name or a list"),
        (lambda: bl.sample(np.sum, 0.0, chain=2), "no option 'chain'"),
        (lambda: bl.select(LINE, DATA, method=np.ones(2)), "method is one of"),
        (lambda: bl.hypothesis(fits()[0], "x = 0", shared=1), "a name or a list"),
        (lambda: bl.sensitivity(*fits(), vary=["scale"]), "vary is the name"),
        (lambda: bl.priors.PerTerm(["x"]), "takes a dict"),
        (lambda: bl.Polynomial("y ~ x", 1, degree_prior=[1, [2]]), "a weight for each degree"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(call, message):
    with pytest.raises(bl.ModelError, match=message):
        call()

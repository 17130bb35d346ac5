"""Every public call and class has an example in its docstring, and every example runs."""

import doctest
import inspect

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayeslearn as bl

TABLE = {"x": [0, 1, 2, 3, 4], "y": [1, 3, 4, 8, 9]}
PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (bl, bl.priors, bl.learning, bl.montecarlo)
    for name in module.__all__
    if callable(value := getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, tmp_path):
    given = {"bl": bl, "np": np, "numpyro": numpyro, "dist": dist, "folder": tmp_path}
    given |= {"table": TABLE, "line": bl.fit(bl.Linear("y ~ x"), TABLE, seed=0)}
    value, runner = PUBLIC[name], doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert ">>>" in inspect.getdoc(value)
    for example in doctest.DocTestFinder().find(value, name, globs=given):
        assert not runner.run(example).failed

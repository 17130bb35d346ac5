"""Forks, Ctrl-C while compiling, and the cores and memory that a process may use."""

import os
import signal
import threading

import jax
import numpy as np
import pytest

from bayeslearn.runtime import resources
from bayeslearn.runtime.compilation import compiled
from bayeslearn.runtime.devices import choose_device
from bayeslearn.runtime.threads import Workers
from tests.runtime.scripts import run


@pytest.mark.parametrize("in_a_worker", [False, True])
def test_ctrl_c_does_not_wait_for_the_compiler(in_a_worker, monkeypatch):
    heard, compile_, waited = threading.Event(), jax.stages.Lowered.compile, []

    def endless(lowered):
        monkeypatch.undo()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        waited.append(heard.wait(30))
        return compile_(lowered)

    def call():
        with Workers() as workers:
            return workers.each(double, [2.0])[0] if in_a_worker else double(2.0)

    monkeypatch.setattr(jax.stages.Lowered, "compile", endless)
    double = compiled(lambda x: 2 * x, choose_device(None))
    with pytest.raises(KeyboardInterrupt):
        call()
    heard.set()
    assert call() == 4
    assert False not in waited


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "returncode"), [("pass", 0), ("raise", -signal.SIGINT)])
def test_the_interpreter_exits_cleanly_with_a_compilation_abandoned(ending, returncode):
    script = f"""
        import atexit, signal, threading
        import bayeslearn as bl

        def long(y):
            for row in range(40):
                rate = jnp.exp(numpyro.sample(f"u{{row}}", dist.Normal()))
                numpyro.sample(f"y{{row}}", dist.Poisson(rate), obs=y[row])

        def interrupting(lowered, compile_=jax.stages.Lowered.compile):
            jax.stages.Lowered.compile = compile_
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            return compile_(lowered)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        jax.stages.Lowered.compile = interrupting
        try:
            bl.fit(long, {{"y": np.ones(40, int)}}, method="nuts", seed=1)
        except KeyboardInterrupt:
            atexit.register(print, "goodbye")
            print(jnp.ones(3).sum())
            {ending}
    """
    assert run(script, returncode) == "3.0\ngoodbye"


FORKED = """
        import multiprocessing, pickle

        def outcome(call):
            import bayeslearn as bl
            try:
                eval(call, globals(), {"bl": bl})
            except bl.ModelError as error:
                return "refused" if "spawn" in str(error) else str(error)
            return "ran"

        def forked(*calls):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                print(*pool.map_async(outcome, calls).get(120))

        FIT = "bl.fit(robust, {'y': Y}, seed=1)"
"""


@pytest.mark.slow
def test_a_fork_after_jax_has_started_refuses_what_needs_jax():
    script = """
        import bayeslearn as bl
        from bayeslearn import montecarlo

        forked(FIT)
        fit = bl.fit(robust, {"y": Y}, method="nuts", seed=1)
        forked(FIT, "fit.evidence()", "fit.predict()", "fit.prior_predictive()", "fit.loo()")
        forked("montecarlo.minimize(lambda x: jnp.sum(x**2), [(-1, 1)], seed=1)")
        forked("montecarlo.minimize(lambda x: np.sum(x**2), [(-1, 1)], seed=1)")
        forked("bl.fit(bl.Linear('y ~ x'), {'x': Y, 'y': Y**2}).predict().interval()")
        fit.draws, fit.evidence()
        forked("fit.evidence(se=0.001)")
        forked("fit.summary()")
    """
    expected = ["ran", *["refused"] * 6, "ran", "ran", "refused", "ran"]
    assert run(FORKED + script).split() == expected


@pytest.mark.slow
@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux")
def test_a_fork_from_before_the_import_is_refused_too():
    script = """
        jnp.ones(3).sum()
        forked(FIT)
        print(outcome(FIT))
    """
    assert run(FORKED + script).split() == ["refused", "ran"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_only_the_cores_that_the_process_is_pinned_to_count():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    try:
        assert resources.usable_cores() == 1
    finally:
        os.sched_setaffinity(0, before)


VERSION_2 = {
    "own": "0::/job/step",
    "job/cpu.max": "250000 100000",
    "job/memory.max": "4096",
    "job/step/cpu.max": "max 100000",
    "job/step/memory.max": "max",
}
VERSION_1 = {
    "own": "4:memory:/job\n2:cpu,cpuacct:/job",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/job/cpu.cfs_quota_us": "250000",
    "cpu/job/cpu.cfs_period_us": "100000",
    "memory/job/memory.limit_in_bytes": "4096",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_the_limits_of_a_job_count(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: np.arange(64), raising=False)
    assert (resources.usable_cores(), resources.usable_bytes()) == (3, 4096)

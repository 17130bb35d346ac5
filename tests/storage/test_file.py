import datetime
import json
import os
import zlib

import arviz as az
import h5py
import numpy as np
import numpyro
import pandas as pd
import pytest
import xarray as xr

import bayeslearn as bl
from bayeslearn.models.labels import Labels
from bayeslearn.reports import datatree
from bayeslearn.storage import container, distributions, values
from bayeslearn.tables import coding
from tests.storage.fits import assert_same_report, quiet_fit, reloaded, table

FIT = quiet_fit(bl.Linear("y ~ x + log(z)"), table())


@pytest.fixture
def path(tmp_path):
    FIT.save(tmp_path / "mine.nc")
    return tmp_path / "mine.nc"


def through_a_file(folder, record, groups=None, labels=None):
    tree = datatree.tree(groups or {}, labels or Labels(), {"seed": 2**70})
    container.write(folder / "file.nc", tree, record)
    return container.read(folder / "file.nc")


def test_plain_arviz_opens_it(path):
    with az.from_netcdf(path) as tree:
        xr.testing.assert_equal(tree["posterior"].dataset, FIT.idata["posterior"].dataset)
        assert list(az.summary(tree).index) == [
            "beta[Intercept]",
            "beta[x]",
            "beta[log(z)]",
            "sigma",
        ]
        assert (tree.attrs["bayeslearn_format"], tree.attrs["seed"]) == (2, 1)
        assert json.loads(tree.attrs["bayeslearn_versions"])["numpy"] == np.__version__
        assert bl.bayes_factor(tree, FIT).log == 0


def test_its_size_is_that_of_the_draws_plus_the_table(tmp_path):
    reloaded(quiet_fit(bl.Linear("y ~ x + z"), table(rows=20_000)), tmp_path)
    assert (tmp_path / "fit.nc").stat().st_size < 8 * 20_000 * 5


def test_a_failure_leaves_the_old_file_and_nothing_else(path):
    resource = pytest.importorskip("resource")
    other, before = quiet_fit(bl.Normal("y"), table()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, before[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            other.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert list(path.parent.iterdir()) == [path]
    assert_same_report(FIT, bl.load(path))


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.nc"):
        bl.load(tmp_path / "absent.nc")
    with pytest.raises(FileNotFoundError, match=r"absent.fit\.nc"):
        FIT.save(tmp_path / "absent" / "fit.nc")


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_named(path, share):
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(bl.DataError, match=r"mine\.nc.*truncated"):
        bl.load(path)


def test_a_foreign_file_is_named(path):
    FIT.idata.to_netcdf(path)
    with pytest.raises(bl.DataError, match=r"mine\.nc.*not written by"):
        bl.load(path)


def test_a_newer_file_is_named(path):
    with h5py.File(path, "r+") as file:
        file.attrs["bayeslearn_format"] = 3
    with pytest.raises(bl.DataError, match=r"mine\.nc.*format 3.*newer"):
        bl.load(path)


@pytest.mark.parametrize(
    ("group", "name", "value"),
    [*(("/", "bayeslearn_format", n) for n in (0, 1.5, np.inf)), ("bayeslearn", "record", 3)],
)
def test_an_edited_attribute_is_named(path, group, name, value):
    with h5py.File(path, "r+") as file:
        file[group].attrs[name] = value
    with pytest.raises(bl.DataError, match=r"mine\.nc.*damaged"):
        bl.load(path)


def test_only_a_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(FileExistsError, match=path.name):
            FIT.save(path)
    assert (tmp_path / "pipe").is_fifo()


def test_a_column_that_a_library_now_codes_otherwise_is_noticed(path, monkeypatch):
    build = coding._side_by_side
    monkeypatch.setattr(coding, "_side_by_side", lambda *args: build(*args) * [1, -1, 1])
    with pytest.raises(bl.DataError, match="columns that were fitted"):
        bl.load(path)


def test_a_changed_draw_is_noticed(path):
    with h5py.File(path, "r+") as file:
        file["posterior/sigma"][0, 0] += 1e-9
    with pytest.raises(bl.DataError, match=r"mine\.nc.*sigma has changed"):
        bl.load(path)


@pytest.mark.parametrize(
    ("old", "new", "error", "cause"),
    [
        ("x + log(z)", "x + print(z)", bl.ModelError, "cannot call 'print'"),
        ("x + log(z)", "x + exp(z)", bl.DataError, "columns that were fitted"),
        ("y ~ x + log", "I(-y) ~ x + log", bl.DataError, "columns that were fitted"),
        ('"kind": "JZS"', '"kind": "require_number"', bl.DataError, "damaged"),
    ],
)
def test_a_record_can_name_only_what_is_listed(path, capsys, old, new, error, cause):
    with h5py.File(path, "r+") as file:
        attrs = file["bayeslearn"].attrs
        attrs["record"] = attrs["record"].replace(old, new)
        attrs["record_crc32"] = zlib.crc32(attrs["record"].encode())
    with pytest.raises(error, match=rf"mine\.nc.*{cause}"):
        bl.load(path)
    assert not capsys.readouterr().out


def test_values_keep_their_types(tmp_path):
    plain = [None, True, 2**70, 0.1, np.nan, -np.inf, "\0\ud800é", (1, ("a", [])), range(3)]
    plain += [{"$": 1}, {(1, 2): 3, 4: 5}, np.float32(0.1), np.datetime64("2020-02")]
    plain += [datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3), pd.Timestamp(5)]
    kinds = (bool, ">i4", np.float16, complex, "M8[D]", str, object)
    arrays = [np.arange(6).reshape(2, 3).T.astype(kind) for kind in kinds]
    arrays += [np.empty((0, 2)), np.array(2.0), np.array([1, 1.0, True, (1, 2)], object)]
    frame = table(rows=4).astype({"won": "category"}).set_index(pd.Index(list("abcd")))
    back = through_a_file(tmp_path, {"plain": plain, "arrays": arrays, "frame": frame})
    assert repr(back["plain"]) == repr(plain)
    for ours, theirs in zip(back["arrays"], arrays, strict=True):
        assert (ours.shape, ours.dtype.name) == (theirs.shape, theirs.dtype.name)
        assert repr(ours.tolist()) == repr(theirs.tolist())
    pd.testing.assert_frame_equal(back["frame"], frame)


def test_distributions_keep_their_arguments(tmp_path):
    dist = numpyro.distributions
    given = [
        dist.StudentT(3, 0.5, np.array([1.0, 2.0])).to_event(1),
        dist.InverseGamma(2, 3).expand([2]),
        dist.TruncatedNormal(0.0, 2.0, low=0.1),
        dist.ImproperUniform(dist.constraints.positive, (), (2,)),
    ]
    back = through_a_file(tmp_path, {"given": given})["given"]
    described = [values.encode(x, lambda a: {"values": a.tolist()}) for x in (back, given)]
    assert described[0] == described[1]
    assert [(type(x), x.shape()) for x in back] == [(type(x), x.shape()) for x in given]
    with pytest.raises(KeyError):
        distributions.build("biject_to", {})


@pytest.mark.parametrize(
    "labels",
    [
        [(1, "a"), (2, "b")],
        [datetime.date(2020, 1, 1), None],
        pd.date_range("2020", periods=2, tz="UTC"),
        pd.period_range("2020", periods=2, freq="M"),
        [1, "\0é"],
        [True, False],
    ],
    ids=lambda labels: str(labels[0]),
)
def test_no_name_or_label_hides_a_site_from_arviz(tmp_path, labels):
    names = ["a/b", "a.b", "draw", "chain", ".", "", "a/b_dim_0", "日本 [x]", "p/late"]
    draws = {name: np.full((2, 4, 2), float(at)) for at, name in enumerate(names)}
    draws |= {"flag": np.ones((2, 4), bool), "none": np.empty((2, 4, 0))}
    named = Labels({"a.b": ["p/late"], "draw": ["chain"]}, {"p/late": labels})
    back = through_a_file(tmp_path, draws, {"posterior": draws}, named)
    np.testing.assert_equal(back, draws)
    with az.from_netcdf(tmp_path / "file.nc") as tree:
        opened = tree["posterior"].data_vars
        np.testing.assert_equal([x.values for x in opened.values()], list(draws.values()))

"""Arrays to an ArviZ DataTree."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeslearn.models.labels import Labels
from bayeslearn.posterior.base import Sites

if TYPE_CHECKING:
    import xarray as xr

_SAMPLE_DIMS = ("chain", "draw")
_ATTRS = {"inference_library": "bayeslearn"}


def tree(groups: Mapping[str, Sites], labels: Labels, attrs: Mapping[str, Any]) -> "xr.DataTree":
    """A DataTree of the groups that are not empty."""
    import xarray as xr

    of_sites = {name: x for name, x in groups.items() if x and name != "constant_data"}
    found = datasets(of_sites, labels)
    if constants := groups.get("constant_data"):
        observed = found["observed_data"].values() if "observed_data" in found else ()
        found["constant_data"] = _constant_data(constants, [*observed])
    result = xr.DataTree.from_dict(found)
    result.attrs.update(attrs)
    return result


def datasets(groups: Mapping[str, Sites], labels: Labels) -> dict[str, "xr.Dataset"]:
    """A site or a dimension has the same name in all of them."""
    import pandas as pd
    import xarray as xr

    sizes = {dim: len(values) for dim, values in labels.coords.items()}
    variables = _variable_names(dict.fromkeys(site for x in groups.values() for site in x), ())
    axes: dict[tuple[Any, int], str] = {}

    def axis_name(dim: Any, repeat: int) -> str:
        # xarray would silently replace a variable by a coordinate of the same name.
        if (dim, repeat) not in axes:
            taken = {*_SAMPLE_DIMS, *variables.values(), *axes.values()}
            axes[dim, repeat] = _unused(_legal(dim), taken, "_dim")
        return axes[dim, repeat]

    @cache
    def index(dim: Any, size: int) -> pd.Index:
        values = list(labels.coords[dim]) if dim in labels.coords else np.arange(size)
        return pd.Index(values, tupleize_cols=False)  # a tuple is one label

    def indexes(site: str, shape: tuple[int, ...], leading: tuple[str, ...]) -> dict[str, pd.Index]:
        found = {dim: index(None, size) for dim, size in zip(leading, shape, strict=False)}
        named, seen = labels.dims.get(site, ()), list[Any]()
        for axis, size in enumerate(shape[len(leading) :]):
            dim = named[axis] if axis < len(named) else None
            # Masked observations are left out, so a site can be shorter than its plate.
            if dim is None or sizes.setdefault(dim, size) != size:
                dim = f"{site}_dim_{axis}"
            found[axis_name(dim, seen.count(dim))] = index(dim, size)
            seen.append(dim)
        return found

    def dataset(group: str) -> "xr.Dataset":
        """From bare arrays, since DataArrays would each be aligned with all the others."""
        leading = () if group.endswith("_data") else _SAMPLE_DIMS
        arrays, coords = {}, dict[str, pd.Index]()
        for site, values in groups[group].items():
            coords |= (own := indexes(site, np.shape(values), leading))
            arrays[variables[site]] = (tuple(own), np.asarray(values))
        return xr.Dataset(arrays, coords, _ATTRS)

    return {group: dataset(group) for group in groups}


def _constant_data(arrays: Sites, responses: Sequence["xr.DataArray"]) -> "xr.Dataset":
    """An array whose first axes are as long as a response's takes that response's dimensions.

    Numbers with a value for each observation come first, since `az.plot_lm` takes the first.
    """
    import xarray as xr

    coords = {dim: y.indexes[dim] for y in responses for dim in y.dims}
    names = _variable_names(arrays, coords)
    predictors, others = dict[str, Any](), dict[str, Any]()
    for key, x in arrays.items():
        matches = (y.dims[: x.ndim] for y in responses if x.shape[: y.ndim] == y.shape[: x.ndim])
        shared = max(matches, key=len, default=())
        own = (f"{names[key]}_dim_{axis}" for axis in range(len(shared), x.ndim))
        dims = (*shared, *(_unused(dim, {*coords, *names.values()}, "_") for dim in own))
        is_predictor = shared and shared == dims and x.dtype.kind in "if"
        (predictors if is_predictor else others)[names[key]] = (dims, x)
    used = {dim for dims, _ in (predictors | others).values() for dim in dims}
    return xr.Dataset(predictors | others, {dim: coords[dim] for dim in used & {*coords}}, _ATTRS)


def _variable_names(names: Collection[str], dims: Collection[Any]) -> dict[str, str]:
    """Distinct, legal, and unlike any dimension. Names that are legal already get first choice."""
    found: dict[str, str] = {}
    for name in sorted(names, key=lambda name: _legal(name) != name):
        found[name] = _unused(_legal(name), {*_SAMPLE_DIMS, *dims, *found.values()}, "_")
    return found


def _legal(name: Any) -> str:
    """A DataTree reads "/" and "." as paths, and NumPyro's `scope` puts "/" in site names."""
    text = "".join(c if c.isprintable() else "_" for c in str(name)).replace("/", ".")
    return text if text.strip(".") else f"{text}_"


def _unused(name: str, taken: Collection[Any], suffix: str) -> str:
    while name in taken:
        name += suffix
    return name

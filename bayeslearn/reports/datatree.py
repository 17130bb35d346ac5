"""Arrays to an ArviZ DataTree."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeslearn.models.labels import Labels

if TYPE_CHECKING:
    import xarray as xr

_LEADING = ("chain", "draw")


def tree(
    groups: Mapping[str, Mapping[str, np.ndarray]], labels: Labels, attrs: Mapping[str, Any]
) -> "xr.DataTree":
    """A DataTree of the groups that are not empty."""
    import pandas as pd
    import xarray as xr

    sizes = {dim: len(values) for dim, values in labels.coords.items()}
    # xarray would silently replace a variable by a coordinate of the same name.
    sites = dict.fromkeys(site for group in groups.values() for site in group)
    variables: dict[str, str] = {}
    for site in sorted(sites, key=lambda site: _legal(site) != site):
        variables[site] = _unused(_legal(site), {*_LEADING, *variables.values()}, "_")
    axes: dict[tuple[Any, int], str] = {}

    def axis_name(dim: Any, repeat: int) -> str:
        if (dim, repeat) not in axes:
            taken = {*_LEADING, *variables.values(), *axes.values()}
            axes[dim, repeat] = _unused(_legal(dim), taken, "_dim")
        return axes[dim, repeat]

    @cache
    def index(dim: Any, size: int) -> pd.Index:
        # A tuple is one label, not a row of a table of them.
        labelled = dim in labels.coords
        return pd.Index(
            list(labels.coords[dim]) if labelled else np.arange(size), tupleize_cols=False
        )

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
        leading = () if group.endswith("_data") else _LEADING
        arrays, coords = {}, dict[str, pd.Index]()
        for site, values in groups[group].items():
            coords |= (own := indexes(site, np.shape(values), leading))
            arrays[variables[site]] = (tuple(own), np.asarray(values))
        return xr.Dataset(arrays, coords, {"inference_library": "bayeslearn"})

    result = xr.DataTree.from_dict({group: dataset(group) for group in groups if groups[group]})
    result.attrs.update(attrs)
    return result


def _legal(name: Any) -> str:
    """A DataTree reads "/" and "." as paths, and NumPyro's `scope` puts "/" in site names."""
    text = "".join(c if c.isprintable() else "_" for c in str(name)).replace("/", ".")
    return text if text.strip(".") else f"{text}_"


def _unused(name: str, taken: Collection[str], suffix: str) -> str:
    while name in taken:
        name += suffix
    return name

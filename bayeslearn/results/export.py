"""Arrays to an ArviZ DataTree."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeslearn.results.labels import Labels

if TYPE_CHECKING:
    import xarray as xr


def tree(
    groups: Mapping[str, Mapping[str, np.ndarray]], labels: Labels, attrs: Mapping[str, Any]
) -> "xr.DataTree":
    """A DataTree of the groups that are not empty."""
    import xarray as xr

    sizes = {dim: len(values) for dim, values in labels.coords.items()}
    taken = {site for group in groups.values() for site in group}

    def variable(site: str, values: np.ndarray, leading: tuple[str, ...]) -> "xr.DataArray":
        dims, coords = list(leading), {}
        named = labels.dims.get(site, ())
        for axis, size in enumerate(values.shape[len(leading) :]):
            dim = named[axis] if axis < len(named) else None
            # Masked observations are left out, so a site can be shorter than its plate.
            if dim is None or sizes.setdefault(dim, size) != size:
                dim = f"{site}_dim_{axis}"
            # xarray would silently replace a variable by a coordinate of the same name.
            dims.append(f"{dim}_dim" if dim in taken or dim in dims else dim)
            if dim in labels.coords:
                coords[dims[-1]] = list(labels.coords[dim])
        ranges = {dim: np.arange(size) for dim, size in zip(dims, values.shape, strict=True)}
        return xr.DataArray(values, ranges | coords, dims)

    def dataset(group: str) -> "xr.Dataset":
        leading = () if group == "observed_data" else ("chain", "draw")
        # A DataTree reads "/" as a path, and NumPyro's `scope` puts it in site names.
        return xr.Dataset(
            {
                site.replace("/", "."): variable(site, np.asarray(values), leading)
                for site, values in groups[group].items()
            },
            attrs={"inference_library": "bayeslearn"},
        )

    result = xr.DataTree.from_dict({group: dataset(group) for group in groups if groups[group]})
    result.attrs.update(attrs)
    return result

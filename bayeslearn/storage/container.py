"""The file: ArviZ's groups, and one more with a JSON record and the arrays that it refers to."""

import json
import math
import os
import shutil
import tempfile
import zlib
from collections import defaultdict
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeslearn.errors import DataError
from bayeslearn.runtime.memory import require_room
from bayeslearn.storage import migration, values

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 2

_GROUP = "bayeslearn"
_LIBRARIES = ("bayeslearn", "arviz", "formulaic", "jax", "numpy", "numpyro", "pandas", "scipy")
_UNREADABLE = (AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError)

type Record = dict[str, Any]


def write(path: Path, tree: "xr.DataTree", record: Record) -> None:
    """The file at `path` is replaced only once the new one is whole and on the disk."""
    import xarray as xr

    groups = {name: _portable(group.to_dataset()) for name, group in tree.children.items()}
    arrays = _Arrays(groups)
    text = json.dumps(values.encode(record, arrays.put), allow_nan=False)
    pools = {name: (f"{name}_index", np.concatenate(parts)) for name, parts in arrays.pools.items()}
    own = xr.Dataset(pools, attrs={"record": text, "record_crc32": zlib.crc32(text.encode())})
    whole = xr.DataTree.from_dict(groups | {_GROUP: own})
    seed = int(tree.attrs["seed"])
    whole.attrs = tree.attrs | {
        "seed": seed if seed < 2**63 else str(seed),
        "bayeslearn_format": FORMAT,
        "bayeslearn_versions": _versions(),
    }
    # HDF5 crashes the interpreter when a write fails, so it never sees the disk.
    _replace(path.resolve(), whole.to_netcdf(engine="h5netcdf"))


def _replace(path: Path, content: bytes | memoryview) -> None:
    """`path` is resolved, so that a link goes on pointing at the fit."""
    with tempfile.TemporaryDirectory(prefix=".bayeslearn-", dir=path.parent) as folder:
        draft = Path(folder, "fit.nc")
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)


def read(path: Path) -> Record:
    """Everything is read and checked at once, and the file is closed."""
    import h5py

    with path.open("rb") as stream:  # a missing file is Python's usual error
        way_out = "Open it with xarray.open_datatree, which reads only what is asked for."
        require_room(2 * path.stat().st_size, f"Loading '{path}'", way_out)
        try:
            with h5py.File(stream) as file:
                number = _format(path, file.attrs.get("bayeslearn_format"))
                return migration.upgraded(_record(file), number)
        except DataError:
            raise
        except _UNREADABLE as error:
            raise damaged(path, error) from error


def damaged(path: Path, error: Exception) -> DataError:
    return DataError(
        f"'{path}' is not a whole saved fit: it is truncated, damaged or another kind of file "
        f"({type(error).__name__}: {error})."
    )


def _format(path: Path, stated: Any) -> int:
    if stated is None:
        raise DataError(
            f"'{path}' was not written by fit.save(). To open ArviZ's files, use az.from_netcdf."
        )
    number = np.asarray(stated).item()
    if not isinstance(number, int) or number < 1:
        raise ValueError(f"there is no format {number!r}")
    if number > FORMAT:
        raise DataError(
            f"'{path}' has format {number}, from a newer bayeslearn. This one reads up to format "
            f"{FORMAT}, so upgrade it."
        )
    return number


def _record(file: Any) -> Record:
    attrs = file[_GROUP].attrs
    text = attrs["record"]
    if zlib.crc32(text.encode()) != attrs["record_crc32"]:
        raise ValueError("the record fails its checksum")

    @cache
    def variable(name: str) -> np.ndarray:
        return np.ravel(file[name][...])

    def get(at: dict[str, Any]) -> np.ndarray:
        dtype, whole = np.dtype(at["dtype"]), variable(at["variable"])
        length = math.prod(at["shape"]) * dtype.itemsize // whole.itemsize
        flat = whole[at["start"] : at["start"] + length]
        if zlib.crc32(flat) != at["crc32"]:
            raise ValueError(f"{at['variable']} has changed since it was saved")
        return flat.view(dtype).reshape(at["shape"]).copy()

    return values.decode(json.loads(text), get)


class _Arrays:
    """Each distinct array is stored once: in ArviZ's groups, or else in the pool of its type."""

    def __init__(self, groups: dict[str, "xr.Dataset"]) -> None:
        self.pools: dict[str, list[np.ndarray]] = defaultdict(list)
        self._placed: dict[tuple[str, int], tuple[np.ndarray, str, int]] = {}
        for group, dataset in groups.items():
            for name, variable in dataset.data_vars.items():
                if variable.dtype.kind in "iuf" and variable.size:
                    flat = _flat(variable.values)
                    self._placed[flat.dtype.name, zlib.crc32(flat)] = flat, f"{group}/{name}", 0

    def put(self, array: np.ndarray) -> dict[str, Any]:
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        flat = _flat(array)
        key = pool, crc = flat.dtype.name, zlib.crc32(flat)
        known = self._placed.get(key)
        if known is None or not np.array_equal(known[0].view(np.uint8), flat.view(np.uint8)):
            known = flat, f"{_GROUP}/{pool}", sum(map(len, self.pools[pool]))
            self._placed[key] = known
            self.pools[pool].append(flat)
        place = {"variable": known[1], "start": known[2], "crc32": crc}
        return place | {"dtype": array.dtype.str, "shape": list(array.shape)}


def _flat(array: np.ndarray) -> np.ndarray:
    """In C order. A type that netCDF lacks becomes its bytes."""
    flat = np.ravel(array)
    return flat if array.dtype.kind in "iuf" and array.dtype != np.float16 else flat.view(np.uint8)


def _portable(group: "xr.Dataset") -> "xr.Dataset":
    """netCDF's labels are numbers, dates or text, and never a mixture."""

    def text(label: Any) -> str:
        return str(label).encode(errors="replace").decode().replace("\0", "")

    worded = {
        dim: np.array([text(label) for label in index], object)
        for dim, index in group.indexes.items()
        if not (isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufM")
    }
    halves = {name: x.astype(np.float32) for name, x in group.items() if x.dtype == np.float16}
    return group.assign(halves).assign_coords(worded)


@cache
def _versions() -> str:
    return json.dumps({name: metadata.version(name) for name in _LIBRARIES})

"""A user's function of one point, evaluated at many. Only here do JAX and NumPy code differ."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslearn.errors import ModelError

_SPOT_CHECKS = 64
_DRAWING = {"random", "rvs", *dir(np.random.Generator)} - {"power", "gamma", "beta", "f"}


@dataclass(frozen=True)
class vectorized:
    """Marks a NumPy function that takes a block of points, one a row, and gives a value a row."""

    function: Callable[..., Any]

    def __call__(self, *blocks: Any) -> Any:
        return self.function(*blocks)


@contextmanager
def user_code() -> Iterator[None]:
    """Float64 for any JAX that runs inside. NaN and overflow are for the caller to judge."""
    jax = sys.modules.get("jax")
    with np.errstate(all="ignore"), jax.enable_x64(True) if jax else nullcontext():
        yield


class Batched:
    """`function` at each row of its arguments, which are shaped like the `examples`.

    A JAX function is compiled under `vmap`. Any other is called as it is, row by row, or on the
    whole block if its arguments are scalars and that gives the same values.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any, name: str = "f") -> None:
        if not callable(function):
            raise ModelError(f"{name} must be a function, not {function!r}.")
        self._function, self._name = function, name
        self._elementwise: bool | None = None if not any(map(np.ndim, examples)) else False
        self._compiled = None
        # Without JAX in the process the function cannot be JAX, and the import is saved.
        if "jax" in sys.modules and not isinstance(function, vectorized):
            from bayeslearn.montecarlo.compiling import compile_rows

            with user_code():
                self._compiled = compile_rows(function, examples)

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    def __call__(self, *blocks: np.ndarray, width: int | None = None) -> np.ndarray:
        """Compiled code takes `width` rows at once: fix it where the number of rows varies."""
        if self._compiled:
            return self._floats(self._compiled(blocks, width or len(blocks[0])))
        with user_code():
            if isinstance(self._function, vectorized):
                return self._whole(blocks)
            if self._elementwise is None:
                self._elementwise = self._acts_elementwise(blocks)
            return self._whole(blocks) if self._elementwise else self._row_by_row(blocks)

    def scalars(self, *blocks: np.ndarray, width: int | None = None) -> np.ndarray:
        """As a call, for a function that must give one number."""
        values = self(*blocks, width=width)
        if values.size != len(values):
            raise ModelError(
                f"{self._name} must give one number for a point, not an array of shape "
                f"{values.shape[1:]}."
            )
        return values.ravel()

    def _row_by_row(self, blocks: tuple[np.ndarray, ...]) -> np.ndarray:
        # The function gets copies, since it may keep or change its arguments.
        values = list(map(self._function, *map(np.array, blocks)))
        if blocks[0].shape[1:] == (1,):  # arithmetic on x gives [y], and a branch may give a bare y
            values = [np.squeeze(value) for value in values]
        return self._floats(values)

    def _whole(self, blocks: tuple[np.ndarray, ...]) -> np.ndarray:
        values = self._floats(self._function(*map(np.array, blocks)))
        if values.shape[:1] != blocks[0].shape[:1]:
            raise ModelError(
                f"{self._name} is vectorized, so it must give a value for each of "
                f"{len(blocks[0])} rows, not an array of shape {values.shape}."
            )
        return values

    def _acts_elementwise(self, blocks: tuple[np.ndarray, ...]) -> bool:
        rows = np.linspace(0, len(blocks[0]) - 1, _SPOT_CHECKS).astype(int)
        few = tuple(block[rows] for block in blocks)
        singly = self._row_by_row(few)
        if _can_draw(self._function):  # one draw of its own would be shared by a whole block
            return False
        try:
            together = self._whole(few)
        except Exception:  # code for scalars fails on arrays in many ways
            return False
        return together.shape == singly.shape == rows.shape and np.allclose(
            together, singly, rtol=1e-12, atol=0, equal_nan=True
        )

    def _floats(self, values: Any) -> np.ndarray:
        try:
            array = np.asarray(values)
            if array.dtype.kind == "c" or (array.dtype == object and None in array):
                raise TypeError(f"it gave {array.flat[0]}")
            return array.astype(float)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{self._name} must give real numbers: {error}.") from error


def _can_draw(function: Callable[..., Any]) -> bool:
    """Whether a function's own code names a generator, or a way to draw from one."""
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    return not _DRAWING.isdisjoint(names)

"""How a graph is pickled. It goes whole, so a copy computes what the original does."""

from collections import deque
from itertools import islice
from typing import Any

from bayeslearn.program import graph
from bayeslearn.program.function import Code, Function
from bayeslearn.runtime.pickling import CHAINED, REDUCERS


def _without_caches(value: Any) -> Any:
    """A hash and the data on a device belong to one process."""
    state = {name: x for name, x in vars(value).items() if name not in ("_hash", "data")}
    return object.__new__, (type(value),), state


def _number_new_nodes_after(node: graph.Node) -> None:
    """Nodes are evaluated in the order of their serial numbers, which another process gave out."""
    deque(islice(graph._serials, max(node.serial - next(graph._serials), 0)), maxlen=0)


REDUCERS.update({Code: _without_caches, Function: _without_caches})
CHAINED[graph.Node] = _number_new_nodes_after

"""Which terms each latent enters, and pieces of the graph as functions of the latents."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp

from bayeslearn.program.dependencies import Dependencies
from bayeslearn.program.function import Code, Data, Function
from bayeslearn.program.graph import Node, upstream
from bayeslearn.program.sites import Site
from bayeslearn.program.target import Target

type Free = dict[str, Any]  # unconstrained values, by site name


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def pytree[T](cls: type[T]) -> type[T]:
    """A record that compiled code takes as an argument. Its `STATIC` fields select the code."""
    return jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(cls))


STATIC = {"static": True}


@pytree
class Subgraph:
    """Some nodes as a function of the latents, which carries its own data."""

    data: Data
    code: Code = field(metadata=STATIC)
    names: tuple[str, ...] = field(metadata=STATIC)
    work: int = field(metadata=STATIC)

    def __call__(self, free: Free) -> Any:
        return self.code(self.data, [free[name] for name in self.names])


@pytree
class Total:
    """The terms of the log density that some latents enter."""

    terms: Subgraph

    def __call__(self, free: Free) -> jax.Array:
        return sum(self.terms(free), jnp.zeros(()))

    def integrated(self, free: Free, parts: Sequence[tuple[Free, Any]]) -> tuple[Free, jax.Array]:
        """The latents with `parts` filled in, and the log density with those integrated out.

        Each part is any value of some sites with its conditional log density, and no two parts
        share a term. The marginal is the joint over the conditionals (Besag 1989).
        """
        free = free | {name: value for part, _ in parts for name, value in part.items()}
        return free, self(free) - sum(log_density for _, log_density in parts)


class FactorGraph(Dependencies):
    """A Target's graph, cut at each latent."""

    def __init__(self, target: Target) -> None:
        super().__init__(target.trace)
        self.target = target
        self._entered: dict[str, set[str]] = defaultdict(set)
        for site in self.sites.values():
            for name in self.depends_on(site.total, site.log_jacobian):
                self._entered[name].add(site.name)
        # A value whose bounds are other latents is not a variable of its own.
        self._origins = {site.free for site in self.latents.values() if site.free} | {
            site.value for site in self.latents.values() if len(self.depends_on(site.value)) == 1
        }

    def entered_by(self, *names: str) -> list[Site]:
        """The sites whose terms depend on any of these latents, in the program's order."""
        entered = set().union(*(self._entered[name] for name in names))
        return [site for site in self.sites.values() if site.name in entered]

    def is_origin(self, node: Node) -> bool:
        return node in self._origins

    def operations(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """What is computed on the way from the latents' values to these nodes."""
        for node in upstream(nodes, stop=self._origins):
            if not (node.constant or node in self._origins):
                yield node

    def part(self, outputs: Any, valued: Collection[str] = ()) -> Subgraph:
        """The latents named in `valued` are given as values, and the others unconstrained."""
        needed = self.depends_on(*jax.tree.leaves(outputs))
        inputs: Mapping[str, Any] = {
            name: site.value if name in valued else site.free
            for name, site in self.latents.items()
            if name in needed
        }
        function = Function(list(inputs.values()), outputs, self.target.device)
        return Subgraph(function.arrays, function.code, tuple(inputs), function.work)

    def total(self, sites: Iterable[Site]) -> Total:
        """The log density of the unconstrained latents, as far as these sites give it."""
        pairs = ((self.target.terms.get(site.name), site.log_jacobian) for site in sites)
        return Total(self.part([node for pair in pairs for node in pair if node]))


def is_plain(site: Site) -> bool:
    """Whether a site's term is just its distribution's log density."""
    return site.role != "factor" and not (site.mask or site.scale)

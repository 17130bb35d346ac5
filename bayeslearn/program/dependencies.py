"""Which latents each node of a trace depends on."""

from collections.abc import Collection

from bayeslearn.program.graph import Node, upstream
from bayeslearn.program.sites import Trace


class Dependencies:
    """The latents that each node or site depends on.

    A latent is traced from its part of the position, since a `scan` reads that and not its value.
    """

    def __init__(self, trace: Trace) -> None:
        self.sites = trace.sites
        self.latents = {site.name: site for site in trace.having("latent")}
        self._depends_on = {x.free: frozenset([name]) for name, x in self.latents.items() if x.free}

    def depends_on(self, *nodes: Node | None) -> frozenset[str]:
        """The latents that any of these nodes depend on."""
        known, given = self._depends_on, [node for node in nodes if node]
        for node in upstream(given, stop=known):
            if node not in known:
                operands = () if node.constant else node.inputs
                known[node] = frozenset().union(*(known[operand] for operand in operands))
        return frozenset().union(*(known[node] for node in given))

    def parents(self, name: str) -> set[str]:
        """The other latents that a site's value or density reads."""
        site = self.sites[name]
        return {*self.depends_on(site.value, site.total, *site.parameters.values())} - {name}

    def ancestors(self, names: Collection[str]) -> set[str]:
        """The parents of these sites, their parents, and so on."""
        found = set[str]()
        while names:
            names = {parent for name in names for parent in self.parents(name)} - found
            found |= names
        return found

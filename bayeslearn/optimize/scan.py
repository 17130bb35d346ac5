"""The modes of a rugged density, by scanning its few rugged coordinates over their prior's range.

At each node of a scan the other coordinates are optimised, so for a period it is a periodogram of
the program's own likelihood. Coordinates whose effects add, as two sinusoids' do, are scanned in
turn, and the rest together. Each round begins afresh, with other phases, widths and orders.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.sparse.csgraph import connected_components

from bayeslearn.optimize.newton import NEGLIGIBLE, Mode, Search, polish
from bayeslearn.optimize.objective import Objective, Points
from bayeslearn.optimize.slices import ScanAxis, ScanGrid, nonlinear_axes, probe, resolving_grid
from bayeslearn.optimize.starts import scatter
from bayeslearn.program.structure.factor_graph import FactorGraph
from bayeslearn.program.structure.nonlinear import predictors

# The prior's quantiles at which successive rounds hold a width, a phase or an eccentricity.
_LEVELS = (0.5, 0.05, 0.8, 0.25, 0.005, 0.95, 0.65, 0.12, 0.38, 0.02)
_FEWEST_ROUNDS, _MOST_ROUNDS, _MOST_SWEEPS = 5, 14, 3
# The budget for one grid, and the range of its number of nodes.
_WORK_PER_SCAN, _FEWEST_NODES, _MOST_NODES = 1e9, 2**13, 2**17
_UNRESOLVED = 0.01  # the share of the prior's mass that a grid may cover too coarsely
# How many of a grid's best nodes get L-BFGS, and how many get Newton's method: at most, and at most
# once the rest are minor.
_SHORTLIST, _MOST_POLISHED, _FEWEST_POLISHED = 96, 32, 3
_MINOR_GAP = 12.0  # a mode is minor if its log density is this far below the highest
# In a diffuse posterior, the scan may stop once a round adds less than this share of the mass.
_NOTABLE = 0.02
_STEPS = 2.0 ** np.arange(-36, 8)


def scanned_modes(
    objective: Objective, known: Sequence[Mode], rng: np.random.Generator
) -> list[Mode] | None:
    """The `known` modes and those of a scan, highest first. None if the density is not rugged."""
    if not known or objective.target.concave:
        return None
    position = known[0].position
    axes = nonlinear_axes(objective, position)
    rugged, stepped = [], []
    for axis in axes:
        maxima, steps = probe(objective, axis, position, rng)
        # At the best fit so far a width may be large, which would smooth a narrow line away. So the
        # slice is also taken with the other coordinates at low and middle quantiles.
        for level in (0.05, 0.5) if len(axes) > 1 and maxima < 3 else ():
            others, own = probe(objective, axis, _held(position, axes, [level] * len(axes)), rng)
            maxima, steps = max(maxima, others - 3), steps or own
        rugged += [axis] * (maxima >= 3 or steps)
        stepped += [axis.coordinate] * steps
    return _Scan(objective, axes, rugged, stepped, rng, list(known)).run() if rugged else None


@dataclass
class _Scan:
    objective: Objective
    axes: list[ScanAxis]
    rugged: list[ScanAxis]
    stepped: list[int]
    rng: np.random.Generator
    modes: list[Mode]
    remainder: float = -math.inf  # the log mass at nodes that were not followed up

    def run(self) -> list[Mode]:
        origin = self.modes[0].position
        # The highest mode is kept even if it has not converged, since the maximum may lie near it.
        kept = [self.modes[0], *(mode for mode in self.modes[1:] if mode.converged)]
        self.modes = [] if self.stepped else kept
        groups = self._groups(origin)
        orders = list(itertools.islice(itertools.permutations(groups), _MOST_ROUNDS))
        fewest = max(len(orders) + 1, 2 if len(self.axes) == 1 else _FEWEST_ROUNDS)
        shifts = self.rng.integers(len(_LEVELS), size=len(self.axes))
        coverage, values, complete = np.zeros(len(groups)), [], False
        for number, order in zip(range(_MOST_ROUNDS), itertools.cycle(orders)):
            # The first rounds hold all coordinates at the same quantile, so that each is sure to be
            # tried at a small value.
            places = (number + shifts * (number >= _FEWEST_ROUNDS)) % len(_LEVELS)
            start = _held(origin, self.axes, np.take(_LEVELS, places))
            before = list(self.modes)
            highest, covered = self._round(start, order)
            coverage += [covered[group] for group in groups]
            values.append(highest)
            if not self.modes or coverage.min() * _MOST_ROUNDS < (number + 1) * (number > 1):
                break
            self._search_other_coordinates()
            origin = self.modes[0].position
            repeated = sum(highest > self.modes[0].value - 3 for highest in values) > 1
            fresh = self._share_of([p for p in self.modes if not any(p is q for q in before)])
            converged = fresh < (_NOTABLE if self._diffuse or self.stepped else NEGLIGIBLE / 4)
            if complete := number + 1 >= fewest and repeated and converged and all(coverage >= 1):
                break
        if not self.modes:
            self.modes = [polish(self.objective, origin)]
        search: Search = "diffuse" if self._diffuse else "scanned"
        if not (complete and self.modes[0].converged):
            search = "unresolved"
        kept = [mode for mode in self.modes[1:] if mode.converged]
        return [mode._replace(search=search) for mode in (self.modes[0], *kept)]

    def _round(
        self, position: np.ndarray, order: Sequence[tuple[int, ...]]
    ) -> tuple[float, dict[tuple[int, ...], float]]:
        """The highest log density reached, and the share of each group's modes that was covered."""
        position = self._profile(position[None], 50, self.axes).positions[0]
        grids, covered, highest = [], {}, -math.inf
        for axis in self.rugged:
            grids.append(resolving_grid(self.objective, axis, position, self._budget, self.rng))
        singles = [(place,) for group in order for place in group]
        turns = [*order, *singles * (_MOST_SWEEPS - 1)] if len(singles) > 1 else singles
        idle = 0
        for turn, group in enumerate(turns):
            design, share = self._design(position, group, grids)
            if turn < len(order):
                covered[group] = share
            best = self._best_mode(design, group, grids)
            if best and best.value > highest + 0.5:
                position, highest, idle = best.position, best.value, int(len(group) == 1)
            else:
                idle += 1
            if idle >= len(singles) and turn + 1 >= len(order):
                break
        return highest, covered

    def _design(
        self, position: np.ndarray, group: tuple[int, ...], grids: list[ScanGrid]
    ) -> tuple[np.ndarray, float]:
        """A grid for one coordinate, or a random sample of the product of several grids."""
        own = [grids[place] for place in group]
        wanted = 3 * math.prod(2 * grid.maxima for grid in own)
        count = len(own[0].nodes) if len(own) == 1 else min(max(wanted, 512), self._budget)
        design = np.tile(position, (count, 1))
        for place, grid in zip(group, own, strict=True):
            ranks = np.linspace(0, len(grid.nodes) - 1, count)
            ranks = self.rng.permutation(ranks) if len(own) > 1 else ranks
            design[:, self.rugged[place].coordinate] = np.interp(
                ranks, np.arange(len(grid.nodes)), grid.nodes
            )
        resolved = all(grid.unresolved <= _UNRESOLVED for grid in own)
        if len(own) == 1:
            return design, float(resolved)
        # A slice that lies wholly outside the support has no maxima, and so cannot show how many
        # nodes are enough. That round counts for nothing.
        return design, min(count / wanted, 1.0) if resolved and wanted else 0.0

    def _best_mode(
        self, design: np.ndarray, group: tuple[int, ...], grids: list[ScanGrid]
    ) -> Mode | None:
        """Profile every node roughly, maximise from the best, and return the highest mode."""
        rough = self._profile(design, 8, self.rugged)
        values, single = rough.values, len(group) == 1
        padded = np.r_[-np.inf, values, -np.inf]
        maxima = (values > padded[:-2]) & (values >= padded[2:]) if single else values > -np.inf
        ranked = np.flatnonzero(maxima)[np.argsort(-values[maxima])]
        if not len(ranked):
            return None
        starts = rough.positions[ranked[:_SHORTLIST]]
        scales = np.tile(self._widths(starts[0]), (len(starts), 1))
        for axis, grid in zip(self.rugged, grids, strict=True):
            spacing = np.interp(starts[:, axis.coordinate], grid.nodes, np.gradient(grid.nodes))
            scales[:, axis.coordinate] = spacing / 4
        best, cut = self._polish_all(starts, scales)
        if single and best and best.converged and best.value > self.modes[0].value - 1:
            (place,) = group
            cut = max([cut, *values[ranked[_SHORTLIST:][:1]], np.median(values)])
            index, nodes = self.rugged[place].coordinate, grids[place].nodes
            lengths = np.gradient(nodes)
            for mode in (mode for mode in self.modes if mode.converged):
                reach = 3 * np.linalg.norm(mode.factor[index])
                if mode.value > best.value - _MINOR_GAP:
                    lengths[np.abs(nodes - mode.position[index]) < reach] = 0
            # The other coordinates are taken to have the same volume as at the highest mode.
            width = np.linalg.norm(best.factor[index]) * math.sqrt(2 * math.pi)
            mass = special.logsumexp(np.minimum(values, cut), b=lengths / width)
            self.remainder = max(self.remainder, best.log_mass - best.value + mass)
        return best

    def _search_other_coordinates(self) -> None:
        """Add modes that differ only outside the rugged coordinates, as in a sign or a phase."""
        target, fixed = self.objective.target, [axis.coordinate for axis in self.rugged]
        for mode in [mode for mode in self.modes if mode.value > self.modes[0].value - 7][:6]:
            starts = scatter(target, 24, 1, self.rng)
            starts[:, fixed] = mode.position[fixed]
            scales = np.ones(target.size)
            scales[fixed] = 0
            ends = self.objective.maximize(starts, 100, scales).positions
            self._polish_all(ends, np.tile(self._widths(mode.position), (len(ends), 1)))

    def _polish_all(self, starts: np.ndarray, scales: np.ndarray) -> tuple[Mode | None, float]:
        """Maximise from these starts, and record the modes that are reached.

        Returns the highest of them, and the highest log density among the starts not followed up.
        """
        moving = scales.copy()
        moving[:, self.stepped] = 0
        ends = self.objective.maximize(starts, 60, moving)
        reached: list[Mode] = []
        polished, cut = 0, -math.inf
        for row in np.argsort(-ends.values)[: np.isfinite(ends.values).sum()]:
            if not (mode := self._known(ends.positions[row], ends.values[row])):
                minor = bool(self.modes) and ends.values[row] < self.modes[0].value - _MINOR_GAP
                if polished >= (_FEWEST_POLISHED if minor else _MOST_POLISHED):
                    cut = ends.values[row]
                    break
                mode, polished = self._mode_from(ends.positions[row], scales[row]), polished + 1
                if same := self._known(mode.position, mode.value):
                    mode = same
                else:
                    rest = [p for p in self.modes if not _covers(mode, p.position, p.value)]
                    self.modes = sorted([*rest, mode], key=lambda each: -each.value)
            reached.append(mode)
        return max(reached, key=lambda mode: mode.value, default=None), cut

    def _known(self, position: np.ndarray, value: float) -> Mode | None:
        return next((mode for mode in self.modes if _covers(mode, position, value)), None)

    def _mode_from(self, start: np.ndarray, scales: np.ndarray) -> Mode:
        if not self.stepped:
            mode = polish(self.objective, start, np.diag(scales))
            if mode.converged:
                return mode
            start = mode.position
        # Steps and kinks have no useful derivatives. Along those coordinates a random search finds
        # the maximum, and the drop in the density about it gives the width.
        rough = np.isin(np.arange(len(start)), [axis.coordinate for axis in self.rugged])
        for _ in range(4):
            moves = self.rng.standard_normal((96, len(start))) * 2 ** self.rng.uniform(
                -3, 5, (96, 1)
            )
            trials = np.vstack([start, start + moves * scales * rough])
            best = trials[[self.objective.evaluate(trials).values.argmax()]]
            start = self.objective.maximize(best, 20, scales * ~rough).positions[0]
        factor = np.diag(np.where(rough, self._widths(start, outermost=True), self._widths(start)))
        if rough.all():
            return Mode(start, self.objective.evaluate(start[None]).values[0], factor, True)
        mode = polish(self.objective, start, factor[:, ~rough])
        factor[:, ~rough] = mode.factor
        return mode._replace(factor=factor)

    def _profile(self, positions: np.ndarray, evaluations: int, fixed: list[ScanAxis]) -> Points:
        scales = self._widths(positions[len(positions) // 2])
        scales[[axis.coordinate for axis in fixed]] = 0
        return self.objective.maximize(positions, evaluations if scales.any() else 1, scales)

    def _widths(self, position: np.ndarray, outermost: bool = False) -> np.ndarray:
        """About a standard deviation along each coordinate, from where the log density drops by 2.

        The `outermost` width is for a density that moves by small steps. It reaches to where the
        drop is large on both sides.
        """
        steps = _STEPS[:, None] * np.maximum(np.abs(position), 1)
        moves = (steps[:, :, None] * np.eye(len(position))).reshape(-1, len(position))
        values = self.objective.evaluate(position + np.vstack([moves, -moves, 0 * position])).values
        with np.errstate(invalid="ignore"):
            drops = values[-1] - values[:-1].reshape(2, *steps.shape)
        dropped = ~(drops.min(axis=0) < 5) if outermost else ~(drops.mean(axis=0) < 2)
        first = np.where(dropped.any(axis=0), dropped.argmax(axis=0), np.searchsorted(_STEPS, 1))
        return steps[first, np.arange(len(position))] / 3

    def _groups(self, position: np.ndarray) -> list[tuple[int, ...]]:
        """The rugged coordinates, in sets whose effects on the predictors add to each other's."""
        target, count, trials = self.objective.target, len(self.rugged), 32
        if count == 1:
            return [(0,)]
        nodes = [x for own in predictors(FactorGraph(target)).values() for x in own]
        levels = self.rng.uniform(0.1, 0.9, (2, trials, len(self.axes)))
        here, there = (np.array([_held(position, self.axes, x) for x in own]) for own in levels)

        def moved(*places: int) -> np.ndarray:
            chosen = np.isin(np.arange(target.size), [self.rugged[at].coordinate for at in places])
            named = {str(number): node for number, node in enumerate(nodes)}
            values = target.compute(named, np.where(chosen, there, here)).values()
            return np.nan_to_num(np.hstack([x.reshape(trials, -1) for x in values]))

        coupled, base = np.eye(count, dtype=bool), moved()
        for first, second in itertools.combinations(range(count), 2):
            effects = np.array([moved(first), moved(second), moved(first, second)]) - base
            interaction = np.abs(effects[2] - effects[0] - effects[1]).sum(axis=1)
            alone = np.abs(effects[:2]).sum(axis=2).min(axis=0)
            coupled[first, second] = np.sum(interaction > 0.2 * alone) > np.sum(alone > 0) / 2
        total, labels = connected_components(coupled, directed=False)
        return [tuple(np.flatnonzero(labels == label)) for label in range(total)]

    def _share_of(self, some: Sequence[Mode]) -> float:
        return sum(math.exp(mode.log_mass - self._log_mass) for mode in some if mode.converged)

    @property
    def _log_mass(self) -> float:
        return np.logaddexp.reduce([mode.log_mass for mode in self.modes if mode.converged])

    @property
    def _diffuse(self) -> bool:
        # A tenth of what is negligible, since the remainder's volume is only roughly known.
        return self.remainder > self._log_mass + math.log(NEGLIGIBLE / 10)

    @property
    def _budget(self) -> int:
        affordable = _WORK_PER_SCAN / self.objective.target.density.work
        return int(np.clip(affordable, _FEWEST_NODES, _MOST_NODES))


def _covers(mode: Mode, position: np.ndarray, value: float) -> bool:
    """Whether a point is close to this mode, and its log density is no higher."""
    near = value < mode.value + 0.1 and mode.converged
    return near and mode.distances(position[None])[0] < 1.5


def _held(position: np.ndarray, axes: Sequence[ScanAxis], levels: Iterable[float]) -> np.ndarray:
    moved = position.copy()
    for axis, level in zip(axes, levels, strict=True):
        moved[axis.coordinate] = axis.quantile(level)
    return moved

"""Trace a program into its sites, with each latent taken from one flat vector."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeslearn.program.arguments import Program
from bayeslearn.program.reading import read_site, transform_of
from bayeslearn.program.running import Message, capture, run, site_shape
from bayeslearn.program.sites import Layout, Site, Trace

type FrozenLayout = tuple[tuple[str, tuple[int, ...]], ...]  # its items, which can be hashed


def trace(program: Program, arguments: Mapping[str, Any]) -> Trace:
    """Run the program on its concrete data: once to learn the shapes, and once to record it."""
    layout = find_layout(program, arguments)
    facts: dict[str, dict[str, Any]] = {}

    def record(position: jax.Array) -> dict[str, Any]:
        free = unflatten(position, layout)
        arrays = {}
        for name, site in run(program, arguments, constrainer(free)).items():
            facts[name], arrays[name] = read_site(site, free.get(name))
        return arrays

    size = sum(map(math.prod, layout.values()))
    (position,), nodes = capture(record, jax.ShapeDtypeStruct((size,), np.float64))
    return Trace(position, layout, {n: Site(n, **facts[n], **nodes[n]) for n in facts})


def find_layout(program: Program, arguments: Mapping[str, Any]) -> Layout:
    layout: Layout = {}

    def record() -> None:
        latents = set()

        def placeholder(site: Message, _: Any) -> Any:
            if site["value"] is not None:
                return None
            transform_of(site)
            latents.add(site["name"])
            return jnp.zeros(site_shape(site))

        for name, site in run(program, arguments, placeholder).items():
            if name in latents:
                layout[name] = tuple(transform_of(site).inverse_shape(site["value"].shape))

    capture(record)
    return layout


def unflatten(position: jax.Array, layout: Layout) -> dict[str, jax.Array]:
    parts = jax.lax.split(position, [math.prod(shape) for shape in layout.values()] or [0])
    return {name: part.reshape(layout[name]) for name, part in zip(layout, parts, strict=False)}


def flatten(free: Mapping[str, jax.Array], layout: Layout) -> jax.Array:
    return jnp.concatenate([free[name].ravel() for name in layout])


def constrainer(free: Mapping[str, jax.Array]) -> Callable[[Message, Any], Any]:
    """A chooser that gives each latent the image of its unconstrained value."""

    def choose(site: Message, current: Callable[[Any], Any]) -> Any:
        if site["value"] is not None:
            return None
        transform = transform_of(site)
        shape = transform.inverse_shape(site_shape(site))
        return transform(current(free[site["name"]]).reshape(shape))

    return choose

"""Applying `env.wrappers`, `env.metrics`, `env.parts` and `env.global_state` to JAX tasks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from covey.core.errors import InputError
from covey.core.plugins import load_factory
from covey.core.spec import ObservationSpec, Vector
from covey.core.step import Step
from covey.envs.config import EnvConfig
from covey.envs.jax_adapter import configure_adapter
from covey.envs.parts import as_picture, check_part_names, layout_as, part_kind, part_name
from covey.envs.protocol import Env
from covey.envs.wrappers import View


def apply_wrappers(env: Env, config: EnvConfig) -> Env:
    """Configure the environment's adapter, and then wrap it in each of `env.wrappers`."""
    env = configure_adapter(env, config)
    for name in config.wrappers:
        wrap = load_factory(name, "env.wrappers")
        env = wrap(env)
        if not hasattr(env, "spec"):
            raise InputError(
                f"env.wrappers: {name} should return a covey.Wrapper, as this environment is "
                f"written in JAX. It returned {env!r:.60}."
            )
    return env


def apply_observation_settings(env: Env, config: EnvConfig) -> Env:
    """Return `env` with the observations that `env.parts` and `env.global_state` ask for."""
    if not config.parts and config.global_state:
        return env
    spec = env.spec
    old_layouts = _by_path(spec.observation)
    check_part_names(config.parts, old_layouts)
    kinds = {path: part_kind(path, config.parts) for path in old_layouts}
    new_layouts = {
        path: _new_layout(path, kinds[path], layout)
        for path, layout in old_layouts.items()
        if kinds[path] != "drop"
    }
    state_layout = spec.state if config.global_state else None

    def convert(step: Step, state: Any) -> Step:
        old_parts = _by_path(step.observation)
        new_parts = {}
        for path, layout in new_layouts.items():
            part = old_parts[path]
            if layout != old_layouts[path] and len(layout.shape) == 3:
                part = jnp.stack([as_picture(kinds[path] or "", view) for view in part])
            new_parts[path] = jnp.asarray(part, layout.dtype).reshape(spec.agents, *layout.shape)
        # If every part is dropped, each agent observes a single 0.
        observation = _by_name(new_parts) if new_parts else jnp.zeros((spec.agents, 1))
        global_state = None if state_layout is None else step.state
        return step._replace(observation=observation, state=global_state)

    observation_layout = _by_name(new_layouts) if new_layouts else Vector(1)
    return View(env, replace(spec, observation=observation_layout, state=state_layout), convert)


def _new_layout(
    path: tuple[str, ...], kind: str | None, layout: ObservationSpec
) -> ObservationSpec:
    return layout_as(part_name(path), kind, layout.shape, layout.dtype) if kind else layout


def _by_path(observation: Any) -> dict[tuple[str, ...], Any]:
    """Return the parts of an observation, or of its layout, by path. A lone array has path ()."""
    if isinstance(observation, Mapping):
        return {tuple(name.split(".")): part for name, part in observation.items()}
    return {(): observation}


def _by_name(parts: dict[tuple[str, ...], Any]) -> Any:
    """Undo `_by_path`."""
    return parts[()] if () in parts else {".".join(path): part for path, part in parts.items()}

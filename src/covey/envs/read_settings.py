"""A JAX environment, as `env.wrappers`, `env.parts`, `env.metrics` and `env.global_state` say."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from covey.core.errors import InputError
from covey.core.plugins import load_factory
from covey.core.spec import ObservationSpec, Vector
from covey.core.step import Step
from covey.envs.config import EnvConfig
from covey.envs.jax_adapter import configured
from covey.envs.parts import as_picture, check_names, kind_at, layout_as, name_of
from covey.envs.protocol import Env
from covey.envs.wrappers import View


def in_wrappers(env: Env, config: EnvConfig) -> Env:
    env = configured(env, config)
    for name in config.wrappers:
        if not hasattr(env := load_factory(name, "env.wrappers")(env), "spec"):
            raise InputError(
                f"env.wrappers: {name} should return a covey.Wrapper, as this environment is "
                f"written in JAX. It gave {env!r:.60}."
            )
    return env


def reread(env: Env, config: EnvConfig) -> Env:
    spec, kinds = env.spec, config.parts
    if not kinds and config.global_state:
        return env
    before = _by_path(spec.observation)
    check_names(kinds, before)
    after = {
        path: _layout(path, kind, layout)
        for path, layout in before.items()
        if (kind := kind_at(path, kinds)) != "drop"
    }

    kept = spec.state if config.global_state else None

    def show(step: Step, state: Any) -> Step:
        seen, shown = _by_path(step.observation), {}
        for path, layout in after.items():
            part = seen[path]
            if layout != before[path] and len(layout.shape) == 3:
                part = jnp.stack([as_picture(kind_at(path, kinds) or "", own) for own in part])
            shown[path] = jnp.asarray(part, layout.dtype).reshape(spec.agents, *layout.shape)
        observation = _by_name(shown) if shown else jnp.zeros((spec.agents, 1))
        return step._replace(observation=observation, state=None if kept is None else step.state)

    observation = _by_name(after) if after else Vector(1)
    return View(env, replace(spec, observation=observation, state=kept), show)


def _layout(path: tuple[str, ...], kind: str | None, layout: ObservationSpec) -> ObservationSpec:
    return layout_as(name_of(path), kind, layout.shape, layout.dtype) if kind else layout


def _by_path(observation: Any) -> dict[tuple[str, ...], Any]:
    if isinstance(observation, Mapping):
        return {tuple(name.split(".")): part for name, part in observation.items()}
    return {(): observation}


def _by_name(parts: dict[tuple[str, ...], Any]) -> Any:
    return parts[()] if () in parts else {".".join(path): part for path, part in parts.items()}

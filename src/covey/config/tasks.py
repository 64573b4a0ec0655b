"""The task that the settings under `env` describe."""

import warnings
from dataclasses import replace
from typing import Any

import jax

from covey.core.errors import InputError
from covey.core.spec import Entities, EnvSpec
from covey.envs.config import OBJECT_ID, EnvConfig
from covey.envs.conformance import check_shapes
from covey.envs.host.env import HostEnv, HostTask, is_host, open_clones
from covey.envs.protocol import Env
from covey.envs.registry import from_factory, make_env
from covey.envs.task import Task
from covey.envs.trials import Trials
from covey.envs.wrappers import Wrapper


def make_task(config: EnvConfig, env: Env | None = None) -> Task:
    """The environment that `config` names, or else `env`, checked and under `config`'s rules."""
    if env is None and config.id == OBJECT_ID:
        raise InputError(
            "env.id: this run's environment was a Python object. "
            "Pass it again from Python, as in covey.resume(RUN, env=...)."
        )
    env = _open(config, env)
    if isinstance(env, HostEnv):
        return _host_task(config, env)
    check_shapes(env)
    if config.entities:
        check_shapes(env := _entity_view(env, config.id))
    if (scored := Wrapper(env).for_evaluation().env) is not env:
        check_shapes(scored)
    spec = _under_rules(config, env.spec, env.spec.horizon)
    if config.episodes_per_trial == 1:
        return Task(env, spec)
    trials = Trials(env, spec, config.episodes_per_trial)
    return Task(trials, trials.spec)


def _entity_view(env: Env, name: str) -> Env:
    env = Wrapper(env).entity_view().env
    if not any(isinstance(part, Entities) for part in jax.tree.leaves(env.spec.observation)):
        raise InputError(
            f"env.id: {name} has no entity view, which a transformer needs. Spread and SMAX have "
            "one, and your own environment can declare covey.Entities. Or choose another network."
        )
    return env


def _open(config: EnvConfig, given: Any) -> Env:
    if given is None:
        return make_env(config.id, config.options, config.host)
    if isinstance(given, type) or (callable(given) and not hasattr(given, "step")):
        return from_factory(given, config.options, config.host)
    if config.options:
        warnings.warn(
            "env.options have no effect on an environment that is already made. To use them, "
            "pass its class, or a function that makes it.",
            stacklevel=1,
        )
    return open_clones(given, config.host) if is_host(given) else given


def _host_task(config: EnvConfig, env: HostEnv) -> HostTask:
    if config.entities:
        _entity_view(env, config.id)  # This only checks that it observes a table.
    if config.episodes_per_trial > 1:
        raise InputError("env.episodes_per_trial: trials need an environment written in JAX.")
    spec, known = _under_rules(config, env.spec, env.limit), bool(env.limit or config.max_steps)
    return HostTask(env, spec, known, config.team_reward)


def _under_rules(config: EnvConfig, spec: EnvSpec, limit: int | None) -> EnvSpec:
    """`spec` with the config's time limit and team reward. `limit` is the environment's own."""
    horizon = min(filter(None, (limit, config.max_steps)), default=spec.horizon)
    rule = spec.team_reward if config.team_reward == "declared" else config.team_reward
    return replace(spec, horizon=horizon, team_reward=rule)

"""Building the task that the settings under `env` describe."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from covey.core.errors import InputError, suggest
from covey.core.spec import Entities, EnvSpec
from covey.envs.checks.conformance import check_shapes
from covey.envs.config import OBJECT_ID, PYTHON_SUITES, EnvConfig, parse_env_id
from covey.envs.jax_adapter import find_jax_adapter
from covey.envs.options import is_traced
from covey.envs.other_play import OtherPlay
from covey.envs.parts import metric_name
from covey.envs.protocol import Env
from covey.envs.python.env import PythonEnv, PythonTask
from covey.envs.read_settings import apply_observation_settings, apply_wrappers
from covey.envs.registry import open_env
from covey.envs.task import Task
from covey.envs.trials import Trials
from covey.envs.wrappers import Wrapper
from covey.planning.variation import vary


def make_task(config: EnvConfig, env: Env | None = None) -> Task:
    """Return the task of the environment that `config` names, or of the object `env` if given."""
    if env is None and config.id == OBJECT_ID:
        raise InputError(
            "env.id: this run's environment was a Python object. "
            "Pass it again from Python, as in covey.resume(RUN, env=...)."
        )
    task = _plain_task(config, env)
    if not config.varied_options():
        return task

    def make(changes: Mapping[str, Any], *, checked: bool = True) -> Task:
        changed = config.model_copy(update={"options": config.options | dict(changes)})
        return _plain_task(changed, env, checked=checked)

    return vary(task, config, env, make, partial(make, checked=False))


def _plain_task(config: EnvConfig, source: Env | None, *, checked: bool = True) -> Task:
    """Return the task that `env.options` describes. One with traced options is not `checked`."""
    check = check_shapes if checked else lambda env: None
    known_good = source is None and _is_known_good(config)
    env = open_env(config, source)
    if not isinstance(env, PythonEnv):
        env = apply_wrappers(env, config)
    if config.other_play:  # This goes outside the user's wrappers, so they get the true labels.
        env = OtherPlay(env)
        if checked:
            env.check()
    if isinstance(env, PythonEnv):
        return _python_task(config, env)

    check(env)
    adapter = find_jax_adapter(env)
    horizon_known = adapter is None or bool(adapter.limit)
    if config.entities:
        env = _entity_view(env, config.id)
        check(env)
    env = apply_observation_settings(env, config)
    evaluation_env = Wrapper(env).for_evaluation().env
    if evaluation_env is not env:
        check(evaluation_env)

    spec = _apply_settings(config, env.spec, env.spec.horizon)
    task = Task(env, spec, horizon_known, known_good=known_good)
    if checked:
        _check_metrics(config, task)
    if config.episodes_per_trial == 1:
        return task
    trials = Trials(env, task.spec, config.episodes_per_trial)
    return Task(trials, trials.spec, horizon_known, known_good=known_good)


def _check_metrics(config: EnvConfig, task: Task) -> None:
    for key in config.metrics:
        if metric_name(key) not in task.metric_names:
            available = list(task.metric_names)
            if adapter := find_jax_adapter(task.env):
                available += adapter.info_keys()
            raise InputError(
                f"env.metrics: the environment has no '{key}'. {suggest(key, available)}"
            )


def for_algorithms(task: Task, algos: Sequence[Any]) -> Task:
    """Return the task that asks its environment for no more than these `algo` settings need."""
    return task.for_algorithms(algos) if isinstance(task, PythonTask) else task


def _is_known_good(config: EnvConfig) -> bool:
    """Return whether this is a built-in or JAX suite's task that no setting reinterprets."""
    if parse_env_id(config.id)[0] in ("py", *PYTHON_SUITES):
        return False
    return not (config.wrappers or config.parts or config.team_reward in ("shared", "sum"))


def _entity_view(env: Env, name: str) -> Env:
    env = Wrapper(env).entity_view().env
    if not any(isinstance(part, Entities) for part in jax.tree.leaves(env.spec.observation)):
        raise InputError(
            f"env.id: {name} has no entity view, which a transformer needs. Spread and SMAX have "
            "one, and your own environment can declare covey.Entities. Or choose another network."
        )
    return env


def _python_task(config: EnvConfig, env: PythonEnv) -> PythonTask:
    if config.entities:
        _entity_view(env, config.id)  # This only checks that it observes a table.
    if config.episodes_per_trial > 1:
        raise InputError("env.episodes_per_trial: trials need an environment written in JAX.")
    spec = _apply_settings(config, env.spec, env.limit)
    horizon_known = bool(env.limit or config.max_steps)
    return PythonTask(env, spec, horizon_known, rule=config.team_reward)


def _apply_settings(config: EnvConfig, spec: EnvSpec, limit: int | None) -> EnvSpec:
    """Return `spec` with the settings' time limit and team reward. `limit` is the environment's."""
    horizon: Any
    if is_traced(limit):  # A varied option sets it.
        horizon = jnp.minimum(spec.horizon, config.max_steps or spec.horizon)
    else:
        horizon = min(filter(None, (limit, config.max_steps)), default=spec.horizon)
    rule = spec.resolve_team_reward(config.team_reward)
    if spec.freezes_memory and not config.turns:
        raise InputError("env.turns: this game can only be played in turns. Set env.turns=true.")
    return replace(spec, horizon=horizon, team_reward=rule, turns=spec.turns and config.turns)

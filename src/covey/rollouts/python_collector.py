"""Playing PettingZoo and Gymnasium environments: a compiled call, then the workers' step."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from covey.core.errors import InputError
from covey.core.rollout import Rollout, TimeStep
from covey.devices.compiling import OFTEN, SELDOM, Program
from covey.devices.mesh import DeviceMesh, one_shard
from covey.envs.python.env import PythonTask
from covey.envs.python.vector_env import (
    StepBuffer,
    VectorEnv,
    metrics_of,
    outcome_of,
    scores_of,
    timestep_of,
)
from covey.envs.rendering.views import observations_picture
from covey.maths.batching import select, take
from covey.policies.policy import AbstractPolicy, Action, draw_noise
from covey.policies.scripted import or_random
from covey.rollouts.episodes import whole_episodes
from covey.rollouts.keys import EpisodeKey, ints
from covey.rollouts.protocol import Actor, Collector, EpisodeStats, OnFrame, RolloutPlan
from covey.rollouts.python_checks import check_horizon, check_metrics


class _Acted(NamedTuple):
    """The devices' side of a rollout under way: each step's (carry, action, extras) so far."""

    time: Int[Array, ""]
    total: Int[Array, ""]
    carry: Any
    history: Any


class PythonCollector(Collector):
    """A state holds nothing of the environments: they begin new episodes whenever training starts.

    It only reads the state, so a fault in a worker leaves that fit to save.
    """

    task: PythonTask

    def __init__(self, task: PythonTask) -> None:
        self.task, self.programs = task, []
        self._envs: VectorEnv | None = None

    def init(self, key: PRNGKeyArray, envs: int) -> None:
        return None

    def collect(self, *arguments: Any) -> NoReturn:  # type: ignore[override]
        self.task.env.refuse()

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()

    def prepare_ahead(
        self, mesh: DeviceMesh, actor: Actor, state: Any, plan: RolloutPlan
    ) -> Rollout:
        if jax.process_count() > 1:
            raise InputError("env.id: only JAX environments can train across several processes.")
        self._mesh, self._actor, self._plan = mesh, actor, plan
        leaves, self._structure = jax.tree.flatten(state)
        blank = np.zeros((plan.steps, plan.envs * mesh.seeds), self.task.record_type)
        seen = leaves, mesh.placed_shapes(self._as_bytes(blank[0]))
        self._begin = mesh.program(self._begin_shard, None, np.int32(0), *seen, runs=SELDOM)
        acted = mesh.placed_shapes(self._begin.out_info)
        self._act = mesh.program(self._act_shard, acted, (), *seen, runs=OFTEN, donate=True)
        self.programs += [self._begin, self._act]
        return mesh.placed_shapes(self._rollout(acted, blank, blank))

    def play_ahead(self, state: Any, total: int, start: Callable[[], EpisodeKey]) -> Rollout:
        mesh, leaves, before, after = self._mesh, jax.tree.leaves(state), [], []
        if self._envs is None:
            self._envs = VectorEnv(self.task, mesh.seeds * self._plan.envs, seeds=mesh.seeds)
            self._now = self._envs.reset(start().env_seeds(mesh.seeds, self._plan.envs))
            self._acted = self._begin(None, np.int32(total), leaves, self._as_bytes(self._now))
        for _ in range(self._plan.steps):
            before.append(self._now)
            self._acted, action = self._act(self._acted, (), leaves, self._as_bytes(self._now))
            action = np.asarray(action)[: mesh.seeds]
            outcome, self._now = self._envs.step(action.reshape(-1, *action.shape[3:]))
            after.append(outcome)
        rollout = self._rollout(self._acted, np.stack(before), outcomes := np.stack(after))
        check_metrics(self.task, outcomes)
        return rollout

    def _lay_out(self, records: StepBuffer) -> StepBuffer:
        """From [*time, copy] to [seed, shard, *time, env]."""
        mesh = self._mesh
        split = records.reshape(*records.shape[:-1], mesh.seeds, mesh.shards, -1)
        split = split if records.ndim == 1 else np.moveaxis(split, 0, 2)
        return split if mesh.shape[0] == mesh.seeds else split[mesh.sources]

    def _as_bytes(self, records: StepBuffer) -> UInt8[np.ndarray, "seed shard env byte"]:
        """Each array that goes to the devices costs as much as a small network does."""
        return self._lay_out(records)[..., None].view(np.uint8)

    def _rollout(self, acted: _Acted, before: StepBuffer, after: StepBuffer) -> Rollout:
        timestep = timestep_of(self.task.spec, self._lay_out(before))
        outcome = outcome_of(self.task, self._lay_out(after))
        return Rollout._make((timestep, *acted.history, outcome, acted.carry))

    def _decide(self, acted: _Acted, leaves: list[Array], seen: UInt8[Array, "env byte"]) -> tuple:
        spec, state = self.task.spec, jax.tree.unflatten(self._structure, leaves)
        act, key, carry = self._actor(state, acted.total)
        carry = carry if acted.history is None else select(acted.time == 0, carry, acted.carry)
        noise = draw_noise(jax.random.fold_in(key, acted.time), spec, len(seen))
        later, action, extras = act(carry, _timestep(self.task, seen), noise)
        return later, (carry, action, extras)

    def _begin_shard(self, own: tuple, total: Int[Array, ""]) -> _Acted:
        acted = _Acted(jnp.int32(0), total, None, None)
        step = jax.eval_shape(self._decide, acted, *own[1:])[1]
        history = jax.tree.map(lambda x: jnp.zeros((self._plan.steps, *x.shape), x.dtype), step)
        return acted._replace(carry=take(history[0], 0), history=history)

    def _act_shard(self, own: tuple, _: tuple[()]) -> tuple[_Acted, Action]:
        (time, total, _, history), (carry, step) = own[0], self._decide(*own)
        history = jax.tree.map(lambda past, now: past.at[time].set(now), history, step)
        return _Acted((time + 1) % self._plan.steps, total, carry, history), step[1]

    def prepare_episodes(
        self, mesh: DeviceMesh, like: AbstractPolicy, count: int, greedy: bool, show: OnFrame | None
    ) -> None:
        self._mesh, self._shape, self._show, spec = mesh, (mesh.seeds, count), show, self.task.spec
        self._initial_carry = jax.vmap(lambda own: own.initial_carry(count), axis_size=mesh.seeds)

        def decide(
            index: Any, policy: AbstractPolicy, carry: Any, seen: Array, draw: Array
        ) -> tuple:
            key = jax.random.fold_in(EpisodeKey(*draw[:3]).key(index), draw[3])
            noise, timestep = draw_noise(key, spec, count), _timestep(self.task, seen)
            carry, action = policy.perform(carry, timestep, noise, greedy)
            return carry, or_random(EpisodeKey(*draw[:3]).at_random, action, spec, timestep, noise)

        like = jax.eval_shape(one_shard, mesh.host_shapes(like))
        seen = (
            jax.eval_shape(self._initial_carry, like),
            np.zeros((*self._shape, self.task.record_type.itemsize), np.uint8),
        )
        each_seed = jax.jit(partial(jax.vmap(decide, (0, 0, 0, 0, None)), np.arange(mesh.seeds)))
        self._choose = Program(each_seed, like, *seen, ints(0, 0, 0, 0), runs=OFTEN)
        self.programs.append(self._choose)

    def episodes(
        self,
        policy: AbstractPolicy,
        draw: EpisodeKey,
        wanted: int | Int[np.ndarray, " seed"] | None = None,
    ) -> EpisodeStats:
        shape, seeds = self._shape, draw.env_seeds(*self._shape)
        self._envs = envs = self._envs or VectorEnv(
            self.task.without_state(), len(seeds), "Evaluation copy", bool(self._show), shape[0]
        )
        policy = jax.device_put(one_shard(self._mesh.fetch(policy)))
        counts = np.broadcast_to(shape[1] if wanted is None else wanted, shape[0])
        playing = (np.arange(shape[1]) < counts[:, None]).ravel()
        carry, records = self._initial_carry(policy), envs.reset(seeds, playing)
        steps: list[np.ndarray] = []
        for time in itertools.count():
            if self._show:
                self._show(self._picture(envs, records), scores_of(self.task, records)[0])
            if not playing.any():
                break
            seen = records.reshape(*shape, 1).view(np.uint8)
            carry, action = self._choose(policy, carry, seen, ints(*draw, time))
            records = envs.step_some(np.asarray(action).reshape(-1, *action.shape[2:]), playing)
            steps.append(np.where(playing[:, None], _measures(self.task, records), 0))
            playing &= ~(records["terminated"] | records["truncated"])
        check_horizon(self.task, time)
        stats = whole_episodes(np.stack(steps), self.task.metric_names)
        return {
            name: x.reshape(shape + x.shape[1:])[:, : counts.max()] for name, x in stats.items()
        }

    def _picture(self, envs: VectorEnv, records: StepBuffer) -> Any:
        if not self.task.films_observations:
            return envs.render()
        seen = take(timestep_of(self.task.spec, records), 0)
        return observations_picture(self.task.spec, seen.observation, seen.previous_action)


def _measures(task: PythonTask, records: StepBuffer) -> Float[np.ndarray, "copy total"]:
    """As `episodes.measures` has them."""
    metrics = metrics_of(task, records)
    columns = [scores_of(task, records), *(metrics[x] for x in sorted(metrics))]
    return np.column_stack([np.ones(len(records)), *columns])


def _timestep(task: PythonTask, records: UInt8[Array, "env byte"]) -> TimeStep:
    """What NumPy would find in these bytes."""
    places: Any = task.record_type.fields
    fields = {
        name: records[:, at : at + kind.itemsize].view(kind.base).reshape(-1, *kind.shape)
        for name, (kind, at) in places.items()
    }
    return timestep_of(task.spec, fields)

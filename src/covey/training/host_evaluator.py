"""Scoring policies on PettingZoo and Gymnasium environments."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from covey.core.rollout import Percept
from covey.envs.host.env import HostTask
from covey.envs.host.pool import Pool, percept_of
from covey.envs.host.records import record_type
from covey.envs.task import Task
from covey.networks.policy import Action, Policy, draw_noise
from covey.training.devices import Layout
from covey.training.experiment import Experiment
from covey.training.host_checks import check_horizon
from covey.training.programs import Evaluator, Scores
from covey.training.saving import one_shard
from covey.training.streams import env_seeds, ints, key_at


def make_evaluator(experiment: Experiment, task: Task, layout: Layout, like: Policy) -> Evaluator:
    if isinstance(task, HostTask):
        return HostEvaluator(experiment, task, layout, like)
    return Evaluator(experiment, task, layout, like)


class HostEvaluator(Evaluator):
    """It has copies of its own, one for each episode, so that training's are not disturbed."""

    task: HostTask

    def __init__(
        self, experiment: Experiment, task: HostTask, layout: Layout, like: Policy
    ) -> None:
        self.experiment, self.task, self.layout = experiment, task, layout
        self._pool: Pool | None = None
        self._shape = (layout.seeds, experiment.eval.episodes)
        like = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((layout.seeds, *x.shape[2:]), x.dtype), like
        )
        memory = jax.eval_shape(self._initial_memory, like)
        percept = percept_of(task.spec, np.zeros(self._shape, record_type(task.spec)))
        self._program = jax.jit(self._decide).trace(like, memory, percept, ints(0, 0, 0, 0))

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()

    def _play(self, policy: Policy, stream: int, number: int) -> Scores:
        spec, decide = self.task.spec, self._compiled.result()
        seeds = env_seeds(self.experiment, stream, number, self._shape[1])
        self._pool = pool = self._pool or Pool(self.task, len(seeds), "Evaluation copy")
        policy = jax.device_put(one_shard(self.layout.fetch(policy)))
        memory, records = self._initial_memory(policy), pool.reset(seeds)
        playing = np.ones(len(seeds), bool)
        scores = {name: np.zeros(len(seeds)) for name in ("return", "episode_length")}
        scores["agent_returns"] = np.zeros((len(seeds), spec.agents))
        while playing.any():
            draw = ints(self.experiment.seed, stream, number, scores["episode_length"].max())
            percept = percept_of(spec, records.reshape(self._shape))
            memory, action = decide(policy, memory, percept, draw)
            records = pool.step_some(np.asarray(action).reshape(-1, *action.shape[2:]), playing)
            scores["return"] += playing * records["team_reward"]
            scores["episode_length"] += playing
            scores["agent_returns"] += playing[:, None] * records["reward"]
            playing &= ~(records["terminated"] | records["truncated"])
        check_horizon(self.experiment, self.task, scores["episode_length"].max())
        return {name: x.reshape(self._shape + x.shape[1:]) for name, x in scores.items()}

    def _initial_memory(self, policies: Policy) -> Any:
        return jax.vmap(lambda policy: policy.network.initial_memory(self._shape[1]))(policies)

    def _decide(
        self, policies: Policy, memory: Any, percept: Percept, draw: Int[Array, "4"]
    ) -> tuple[Any, Action]:
        def one_seed(index: Array, policy: Policy, memory: Any, percept: Percept) -> tuple:
            noise = draw_noise(key_at(draw[0], index, *draw[1:]), self.task.spec, self._shape[1])
            return policy.decide(memory, percept, None if self.experiment.eval.greedy else noise)

        return jax.vmap(one_seed)(jnp.arange(self._shape[0]), policies, memory, percept)

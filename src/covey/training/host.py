"""Training and scoring on PettingZoo and Gymnasium environments, which the host has to step.

Acting is one compiled call for each step, and learning is the update that JAX environments get.
"""

import warnings
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from covey.core.averages import Means
from covey.core.batching import select
from covey.core.errors import InputError
from covey.core.rollout import Outcome, Percept, Rollout
from covey.core.spec import Image
from covey.envs.host.env import HostTask
from covey.envs.host.pool import Pool, Records, outcome_of, percept_of
from covey.envs.host.records import record_type
from covey.envs.task import Task
from covey.learners.q import QConfig
from covey.networks.policy import Action, Policy, draw_noise
from covey.training.compiling import ALWAYS, ONCE, compile_soon
from covey.training.devices import Layout
from covey.training.experiment import Experiment
from covey.training.programs import (
    _TRAINING,
    Evaluator,
    Scores,
    TrainingPrograms,
    _Figures,
    _ints,
    _key,
)
from covey.training.saving import one_shard
from covey.training.trainer import Trainer, TrainState


def make_programs(trainer: Trainer, layout: Layout) -> TrainingPrograms:
    kind = HostPrograms if isinstance(trainer.task, HostTask) else TrainingPrograms
    return kind(trainer, layout)


def make_evaluator(experiment: Experiment, task: Task, layout: Layout, like: Policy) -> Evaluator:
    kind = HostEvaluator if isinstance(task, HostTask) else Evaluator
    return kind(experiment, task, layout, like)


class _Acted(NamedTuple):
    """The devices' side of a rollout under way: each step's (memory, action, extras) so far."""

    memory: Any
    history: Any


class HostPrograms(TrainingPrograms):
    """The state is used up only once a rollout is complete, so a fault leaves it fit to save.

    It holds nothing of the environments. They begin new episodes whenever training starts.
    """

    longest_chunk = 1
    _now: Records
    _acted: _Acted

    def _trace(self) -> None:
        assert isinstance(self.trainer.task, HostTask)
        if jax.process_count() > 1:
            raise InputError("env.id: only JAX environments can train across several processes.")
        self.task, algo, layout = self.trainer.task, self.trainer.experiment.algo, self.layout
        self._pool: Pool | None = None
        _check_replay(self.trainer.experiment, self.task)
        self._structure = jax.tree.structure(self.shapes)
        blank = np.zeros(algo.num_envs * layout.seeds, record_type(self.task.spec))
        history = np.broadcast_to(blank, (algo.rollout_steps, len(blank)))
        percept = percept_of(self.task.spec, self._lay_out(blank))

        begin = jax.jit(layout.spread(self._begin_shard), out_shardings=layout.sharding)
        self._begin = begin.trace((self.shapes, self._placed(percept)), None)
        acted = self._placed(self._begin.out_info)
        act, learn = layout.spread(self._act_shard), layout.spread(self._learn_shard)
        self._act = jax.jit(
            lambda acted, plan, *rest: act((acted, *rest), plan),
            donate_argnums=0,
            out_shardings=layout.sharding,
        ).trace(acted, _ints(0, 0), jax.tree.leaves(self.shapes), self._placed(percept))
        self._chunk = jax.jit(
            lambda state, plan, *rest: learn((state, *rest), plan),
            donate_argnums=0,
            out_shardings=layout.sharding,
        ).trace(
            self.shapes,
            (_ints(0), self._numbers),
            acted,
            *self._placed(self._seen(history, history)),
        )

    def compile(self) -> list[Future]:
        self._compiled_begin = compile_soon(self._begin, ONCE)
        self._compiled_act = compile_soon(self._act, ALWAYS)
        return [self._compiled_begin, self._compiled_act, *super().compile()]

    def train(self, state: TrainState, rollouts: int, total: int) -> tuple[TrainState, Means]:
        assert rollouts == 1
        before, after = self.collect(state, total)
        _check_rewards(self.trainer.experiment, self.task, before, after)
        percept, outcome = self._seen(before, after)
        _check_pictures(self.task, percept)
        learn = self._compiled_chunk.result()
        state, figures = learn(state, (_ints(total), self._numbers), self._acted, percept, outcome)
        return state, figures.unpack(self.layout.fetch(figures.rows).sum(1, dtype=np.float64))

    def collect(self, state: TrainState, total: int) -> tuple[Records, Records]:
        """Play a rollout: the records [time, copy] that were acted on, and those that followed."""
        pool, act = self._pool or self._open(state), self._compiled_act.result()
        leaves, before, after = jax.tree.leaves(state), [], []
        for time in range(self.trainer.experiment.algo.rollout_steps):
            percept = percept_of(self.task.spec, self._lay_out(self._now))
            self._acted, action = act(self._acted, _ints(time, total), leaves, percept)
            action = np.asarray(action)[: self.layout.seeds]
            before.append(self._now)
            outcome, self._now = pool.step(action.reshape(-1, *action.shape[3:]))
            after.append(outcome)
        return np.stack(before), np.stack(after)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()

    def _open(self, state: TrainState) -> Pool:
        experiment, done = self.trainer.experiment, self.layout.fetch(state.rollouts).item(0)
        seeds = _seeds(experiment, _TRAINING, done, experiment.algo.num_envs)
        self._pool = pool = Pool(self.task, len(seeds))
        self._now = pool.reset(seeds)
        percept = percept_of(self.task.spec, self._lay_out(self._now))
        self._acted = self._compiled_begin.result()((state, percept), None)
        return pool

    def _lay_out(self, records: Records) -> Records:
        """From [*time, copy] to [seed, shard, *time, env]. Spare seeds repeat the last."""
        layout = self.layout
        split = records.reshape(*records.shape[:-1], layout.seeds, layout.shards, -1)
        rows = np.minimum(np.arange(layout.shape[0]), layout.seeds - 1)
        split = np.moveaxis(split, (-3, -2), (0, 1))
        return split if len(rows) == layout.seeds else split[rows]

    def _seen(self, before: Records, after: Records) -> tuple[Percept, Outcome]:
        spec = self.task.spec
        return percept_of(spec, self._lay_out(before)), outcome_of(spec, self._lay_out(after))

    def _placed(self, tree: Any) -> Any:
        sharding = self.layout.sharding
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
        )

    def _decide(self, state: TrainState, memory: Any, percept: Percept, plan: Array) -> tuple:
        time, total = plan
        act, key = self.trainer.actor(state, total)
        noise = draw_noise(jax.random.fold_in(key, time), self.task.spec, len(percept.first))
        return act(memory, percept, noise)

    def _begin_shard(self, own: tuple[TrainState, Percept], _: None) -> _Acted:
        (state, percept), steps = own, self.trainer.experiment.algo.rollout_steps
        step = jax.eval_shape(self._decide, state, state.world.memory, percept, _ints(0, 0))
        history = jax.tree.map(lambda x: jnp.zeros((steps, *x.shape), x.dtype), step)
        return _Acted(state.world.memory, history)

    def _act_shard(
        self, own: tuple[_Acted, list[Array], Percept], plan: Int[Array, "2"]
    ) -> tuple[_Acted, Action]:
        (acted, leaves, percept), time = own, plan[0]
        state = jax.tree.unflatten(self._structure, leaves)
        before = select(time == 0, state.world.memory, acted.memory)
        memory, action, extras = self._decide(state, before, percept, plan)
        step = (before, action, extras)
        history = jax.tree.map(lambda past, now: past.at[time].set(now), acted.history, step)
        return _Acted(memory, history), action

    def _learn_shard(
        self,
        own: tuple[TrainState, _Acted, Percept, Outcome],
        plan: tuple[Int[Array, "1"], dict[str, Array]],
    ) -> tuple[TrainState, _Figures]:
        (state, acted, percept, outcome), ((total,), numbers) = own, plan
        # A resume abandons the episodes under way, whose totals must not run on into new ones.
        tracker = state.world.tracker
        tracker = tracker._replace(totals=jnp.where(percept.first[0, :, None], 0, tracker.totals))
        state = state._replace(world=state.world._replace(tracker=tracker))
        rollout = Rollout._make((percept, *acted.history, outcome, acted.memory))
        state, means = self.trainer.with_numbers(numbers).learn(state, rollout, total)
        return state, _Figures.of(_Figures.pack(means)[None], means)


class HostEvaluator(Evaluator):
    """It has copies of its own, one for each episode, so that training's are not disturbed."""

    def __init__(self, experiment: Experiment, task: Task, layout: Layout, like: Policy) -> None:
        assert isinstance(task, HostTask)
        self.experiment, self.task, self.layout = experiment, task, layout
        self._pool: Pool | None = None
        self._shape = (layout.seeds, experiment.eval.episodes)
        like = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((layout.seeds, *x.shape[2:]), x.dtype), like
        )
        memory = jax.eval_shape(self._initial_memory, like)
        percept = percept_of(task.spec, np.zeros(self._shape, record_type(task.spec)))
        self._program = jax.jit(self._decide).trace(like, memory, percept, _ints(0, 0, 0, 0))

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()

    def _play(self, policy: Policy, stream: int, number: int) -> Scores:
        assert isinstance(self.task, HostTask)
        spec, decide = self.task.spec, self._compiled.result()
        seeds = _seeds(self.experiment, stream, number, self._shape[1])
        self._pool = pool = self._pool or Pool(self.task, len(seeds), "Evaluation copy")
        policy = jax.device_put(one_shard(self.layout.fetch(policy)))
        memory, records = self._initial_memory(policy), pool.reset(seeds)
        playing = np.ones(len(seeds), bool)
        scores = {name: np.zeros(len(seeds)) for name in ("return", "episode_length")}
        scores["agent_returns"] = np.zeros((len(seeds), spec.agents))
        while playing.any():
            draw = _ints(self.experiment.seed, stream, number, scores["episode_length"].max())
            percept = percept_of(spec, records.reshape(self._shape))
            memory, action = decide(policy, memory, percept, draw)
            records = pool.step_some(np.asarray(action).reshape(-1, *action.shape[2:]), playing)
            scores["return"] += playing * records["team_reward"]
            scores["episode_length"] += playing
            scores["agent_returns"] += playing[:, None] * records["reward"]
            playing &= ~(records["terminated"] | records["truncated"])
        limited = self.task.env.limit or self.experiment.env.max_steps
        if not limited and scores["episode_length"].max() >= spec.horizon:
            _warn(
                f"Episodes are being truncated at {spec.horizon} steps, as this environment "
                "declares no limit. Choose one with env.max_steps."
            )
        return {name: x.reshape(self._shape + x.shape[1:]) for name, x in scores.items()}

    def _initial_memory(self, policies: Policy) -> Any:
        return jax.vmap(lambda policy: policy.network.initial_memory(self._shape[1]))(policies)

    def _decide(
        self, policies: Policy, memory: Any, percept: Percept, draw: Int[Array, "4"]
    ) -> tuple[Any, Action]:
        def one_seed(index: Array, policy: Policy, memory: Any, percept: Percept) -> tuple:
            noise = draw_noise(_key(draw[0], index, *draw[1:]), self.task.spec, self._shape[1])
            return policy.decide(memory, percept, None if self.experiment.eval.greedy else noise)

        return jax.vmap(one_seed)(jnp.arange(self._shape[0]), policies, memory, percept)


def _check_replay(experiment: Experiment, task: HostTask) -> None:
    whole = isinstance(experiment.algo, QConfig) and experiment.algo.replay.kind == "episodes"
    if whole and not (task.env.limit or experiment.env.max_steps):
        raise InputError(
            "env.max_steps: a replay of whole episodes must know how long they can be, and this "
            "environment does not say. Set it, or set algo.replay.kind=windows."
        )


def _check_rewards(experiment: Experiment, task: HostTask, before: Records, after: Records) -> None:
    """Neither library says how rewards make the team's, so watch for signs of a wrong rule."""
    rule, name, reward = experiment.env.team_reward, experiment.algo.name, after["reward"]
    differ = before["alive"] & ~np.isclose(reward, after["team_reward"][..., None])
    opposed = (reward.max(-1) > 0) & (reward.min(-1) < 0)
    if rule == "shared" and differ.any():
        _warn(
            "env.team_reward is 'shared', but the agents' rewards differ, and only the first "
            "agent's is counted. Use 'sum' to count them all."
        )
    if (
        rule == "declared"
        and task.spec.team_reward
        and name not in ("iql", "ppo")
        and opposed.any()
    ):
        _warn(
            f"{name} learns from the sum of the agents' rewards, but one agent has gained as "
            "another lost. If they are opposed, use iql or ppo. If they are a team, set "
            "env.team_reward=sum."
        )


def _check_pictures(task: HostTask, percept: Percept) -> None:
    for layout, seen in zip(
        *map(jax.tree.leaves, (task.spec.observation, percept.observation)), strict=True
    ):
        if isinstance(layout, Image) and not seen.any():
            _warn(
                "The agents' pictures were all black for a whole rollout. Some environments draw "
                "them only with env.options.render_mode=rgb_array."
            )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)  # From one place, so that Python shows each only once.


def _seeds(
    experiment: Experiment, stream: int, number: int, copies: int
) -> Int[np.ndarray, " copy"]:
    """`copies` seeds for the environment, for each of the run's seeds in turn."""
    paths = ((experiment.seed, index, stream, number) for index in range(experiment.seeds))
    return np.concatenate([np.random.SeedSequence(p).generate_state(copies) >> 1 for p in paths])

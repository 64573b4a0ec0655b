"""Turning recorded steps into the named arrays of `Run.record`. `docs/probing.md` lists them."""

import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from covey.config.registry import find_algorithm
from covey.core.errors import InputError
from covey.core.rollout import Rollout, of_seats
from covey.core.spec import EnvSpec
from covey.maths.arrays import Arrays, MismatchError, by_name
from covey.maths.batching import take
from covey.multiagent.groups import group_rollout
from covey.planning.values import ValueFunction, value_function
from covey.policies.joint import JointPolicy
from covey.policies.policy import AbstractPolicy, Policy
from covey.rollouts.recording import RecordedStep
from covey.runs.folder import RunFolder
from covey.runs.migrations import upgrade_weights
from covey.runs.stored_run import StoredRun

RecordedByAgent = Float[np.ndarray, "episode time agent"]


def named_arrays(
    run: StoredRun, seed: int, spec: EnvSpec, policy: AbstractPolicy, steps: RecordedStep
) -> Arrays:
    """Return the arrays of the episodes that `policy` played. They are 0 after an episode's end."""
    steps = jax.tree.map(partial(_zero_unless, steps.valid), steps)._replace(
        timestep=steps.timestep  # Networks will read it, so it must keep its legal actions.
    )
    timestep = steps.timestep
    outcome = steps.outcome
    team_reward = outcome.team_reward
    reward = outcome.reward
    if outcome.scores is not None:  # A wrapper has changed the rewards for learning.
        team_reward = outcome.scores[..., 0]
        reward = outcome.scores[..., 1:]
    outputs = dict(steps.outputs)

    arrays = {
        "valid": steps.valid,
        "observation": timestep.observation,
        "legal": timestep.legal,
        "alive": timestep.alive,
        "waiting": timestep.waiting,
        "hears": timestep.hears,
        "global_state": timestep.state,
        "state": steps.state,
        "options": steps.options,
        "message": outputs.pop("message", None),
        "outputs": outputs,
        "action": steps.action,
        "reward": reward,
        "team_reward": team_reward,
        "return_to_go": returns_to_go(reward),
        "terminated": outcome.terminated,
        "truncated": outcome.truncated,
        "metrics": outcome.metrics,
    }
    arrays |= _values(run, seed, spec, policy, steps)
    named = by_name(arrays) | _memories(policy, steps.carry, steps.valid.shape)
    return {name: _zero_unless(steps.valid, array) for name, array in sorted(named.items())}


def returns_to_go(
    reward: RecordedByAgent, discount: Float[ArrayLike, "..."] = 1.0
) -> RecordedByAgent:
    """Return G_t = r_t + discount_t G_{t+1}, where G is 0 after the last step."""
    discount = np.broadcast_to(discount, reward.shape)
    returns = reward.astype(np.float64)
    for time in reversed(range(reward.shape[1] - 1)):
        returns[:, time] += discount[:, time] * returns[:, time + 1]
    return returns.astype(np.float32)


def _zero_unless(mask: Bool[np.ndarray, "episode time"], array: np.ndarray) -> np.ndarray:
    array = np.array(array)
    array[~mask] = np.zeros((), array.dtype)
    return array


def _memories(policy: AbstractPolicy, carry: Any, batch: tuple[int, ...]) -> Arrays:
    """Return "memory", a vector for each agent, and the memory's parts if it is not just that."""
    vectors = _memory_vectors(policy, carry, batch)
    parts = by_name({"memory": carry})
    if vectors is None:
        return parts
    if len(parts) == 1 and np.array_equal(next(iter(parts.values())), vectors):
        return {"memory": vectors}
    parts = {"memory/0" if name == "memory" else name: part for name, part in parts.items()}
    return {"memory": vectors} | parts


def _memory_vectors(
    policy: AbstractPolicy, carry: Any, batch: tuple[int, ...]
) -> Float[np.ndarray, "episode time agent unit"] | None:
    """Join the parts of each agent's memory. Return None if a part belongs to no one agent."""
    shape = (*batch, policy.spec.agents)
    if isinstance(policy, JointPolicy):
        by_seat: dict[int, np.ndarray] = {}
        for role in policy.roles:
            vectors = _memory_vectors(policy.parts[role.name], carry[role.name], batch)
            if vectors is None:
                return None
            (seats,) = role.assignments
            by_seat |= {seat: vectors[:, :, role.observed.index(seat)] for seat in seats}
        joined = np.zeros((*shape, max(part.shape[-1] for part in by_seat.values())), np.float32)
        for seat, part in by_seat.items():
            joined[:, :, seat, : part.shape[-1]] = part
        return joined

    columns = [np.zeros((*shape, 0))]
    for leaf in jax.tree.leaves(carry):
        if not isinstance(policy, Policy) or leaf.shape[:3] != shape:
            return None
        leaf = leaf.reshape(*shape, -1)
        columns += [leaf.real, leaf.imag] if np.iscomplexobj(leaf) else [leaf]
    return np.concatenate(columns, axis=-1, dtype=np.float32)


def _values(
    run: StoredRun, seed: int, spec: EnvSpec, policy: AbstractPolicy, steps: RecordedStep
) -> Arrays:
    """Return "value", and the "discounted_return" that it estimates. Unknown seats have NaN."""
    value = np.full(steps.outcome.reward.shape, np.nan, np.float32)
    discounted = value.copy()
    by_group = dict.fromkeys(run.plan.algorithms)
    outcome = steps.outcome._replace(successor=steps.timestep)
    whole = Rollout(steps.timestep, by_group, steps.action, by_group, outcome, by_group)

    for name, config in run.plan.algorithms.items():
        seats = tuple(range(spec.agents))
        rollout = whole
        part = policy
        part_spec = spec
        if isinstance(policy, JointPolicy):
            group = run.plan.groups[name]
            seats = group.seat_indices
            rollout = group_rollout(whole, name, group, spec)
            part = policy.parts[name]
            part_spec = group.spec(spec)

        reward = np.asarray(rollout.own_rewards(part_spec))
        if find_algorithm(config.name).team and part_spec.team_reward is not None:
            reward = np.broadcast_to(rollout.outcome.team_reward[..., None], reward.shape)
        discount: Any = config.with_defaults(run.spec).gamma
        if spec.turns:  # A return is discounted once for each of the agent's moves.
            discount = np.where(np.roll(np.asarray(rollout.timestep.waiting), -1, 1), 1, discount)
        discounted[..., seats] = returns_to_go(reward, discount)

        try:
            read = partial(_read_learner, RunFolder(run.path), seed, name)
            function = value_function(config, part_spec, part, read)
        except (MismatchError, InputError) as error:
            warnings.warn(
                f"No value is recorded, because the checkpoint does not fit this policy: {error}. "
                "The arrays under outputs/ are in the network's own units.",
                stacklevel=1,
            )
            continue
        if function:
            of_episode = partial(_episode_values, function, policy, name, seats)
            inputs = steps._replace(state=None, options={}, outputs={})
            value[..., seats] = jax.lax.map(of_episode, inputs)

    if np.isnan(value).all():
        return {"discounted_return": discounted}
    return {"value": np.where(steps.timestep.alive, value, 0), "discounted_return": discounted}


def _episode_values(
    function: ValueFunction,
    policy: AbstractPolicy,
    group: str,
    seats: tuple[int, ...],
    episode: RecordedStep,
) -> Float[Array, "time agent"]:
    """Return a group's values in one episode, whose arrays begin with the axis [time]."""
    timestep = episode.timestep
    if isinstance(policy, JointPolicy):  # A group's inputs hold the other groups' messages.
        carries_before = jax.tree.map(
            lambda first, later: jnp.concatenate([first, later[:-1]]),
            policy.initial_carry(1),
            episode.carry,
        )
        timestep = policy.part_timesteps(carries_before, timestep)[group]
    action = of_seats(episode.action, seats, 1)
    return function(*take((timestep, action), np.s_[:, None]))[:, 0]


def _read_learner(folder: RunFolder, seed: int, group: str, fields: dict[str, Any]) -> Arrays:
    """Return one seed's arrays of these fields of a learner's state, from the last checkpoint."""
    prefix = f"learner/{group}/" if group else "learner/"
    stored = folder.checkpoints.load_newest(tuple(prefix + name for name in fields))
    if stored is None:
        raise MismatchError("the run has none")
    arrays = {name.removeprefix(prefix): array[seed, 0] for name, array in stored.items()}
    arrays = {name: array for name, array in arrays.items() if name.split("/")[0] in fields}
    return upgrade_weights(arrays, by_name(fields))

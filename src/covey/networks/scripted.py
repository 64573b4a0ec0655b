"""Policies that learn nothing: the baselines that a score is read against."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp

from covey.core.rollout import TimeStep
from covey.core.spec import EnvSpec
from covey.maths import choice
from covey.networks.policy import AbstractPolicy, Action, Noise


class RandomPolicy(AbstractPolicy):
    """Any legal action, with equal chances. With no noise it takes the first, or the middle of a
    range: in most tasks, that is to do nothing."""

    spec: EnvSpec = eqx.field(static=True)
    stochastic: bool = eqx.field(static=True, default=True)
    decentralised: ClassVar[bool] = True

    @property
    def reads_reward(self) -> bool:
        return False

    def initial_carry(self, envs: int) -> None:
        return None

    def decide(self, carry: None, timestep: TimeStep, noise: Noise | None) -> tuple[None, Action]:
        if (legal := timestep.legal) is not None:
            return None, legal.argmax(-1) if noise is None else choice.sample(1.0 * legal, noise)
        middle, half = self.spec.actions.scale  # type: ignore[union-attr]
        share = jnp.full_like(timestep.previous_action, 0.5) if noise is None else noise
        return None, middle + (2 * share - 1) * half

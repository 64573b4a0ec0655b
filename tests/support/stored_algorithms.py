"""The algorithms that the runs in `format-2/` name. Their settings share names with covey's own."""

import jax.numpy as jnp

from covey import extend


class Idle(extend.Algorithm):
    def init(self, key):
        return extend.Network(self.config.network, self.spec, extend.policy_heads(self.spec), key)

    def policy(self, state):
        return extend.Policy(state, stochastic=True)

    def update(self, state, rollout, key, clock):
        return state, {"loss": jnp.zeros(())}


class WithLambda(Idle):
    class Config(Idle.Config):
        td_lambda: float = 0.6


class WithClip(Idle):
    class Config(Idle.Config):
        value_clip: float = 0.2


class Subclassed(extend.PPO):
    class Config(extend.PPOConfig):
        td_lambda: float = 0.6

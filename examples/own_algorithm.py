"""A whole algorithm in one file: recurrent A2C (Mnih et al. 2016), for one agent or several.

cd examples && covey train py:own_algorithm:algorithm env.id=py:own_environment:make total_steps=2e5
python own_algorithm.py    # tries it on tiny tasks whose answers are known

Arrays are [time, env, agent, ...]. The code is for one shard of one seed: covey adds the rest.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp

import covey
from covey import extend


class Config(extend.LearnerConfig):
    """These settings lie under `algo.`, beside those that every algorithm has."""

    gae_lambda: extend.Fraction = 0.95
    """λ of the advantage estimate."""
    value_weight: extend.NonNegative = 0.5
    """The weight of the value loss."""
    entropy_weight: extend.NonNegative = 0.01
    """The weight of the entropy bonus."""

    # Other defaults for inherited settings.
    lr: extend.Positive = 3e-3
    rollout_steps: extend.Count = 16
    max_grad_norm: extend.Positive = 0.5
    adam_eps: extend.Positive = 1e-5


class State(NamedTuple):
    """All that changes. covey saves it under these names, so a resumed run is the same run."""

    network: extend.Network
    returns: extend.RunningNormaliser  # The value head predicts standardised returns.
    optimiser: Any


class A2C(extend.Algorithm):
    """One gradient step on each rollout. Each agent learns from its own reward."""

    Config = Config
    actions = (covey.Discrete, covey.MultiDiscrete, covey.Continuous)
    weights = ("network", "returns")  # What init_from copies, beginning with the policy's.

    def init(self, key):
        heads = extend.policy_heads(self.spec) | extend.VALUE_HEAD
        network = extend.Network(self.config.network, self.spec, heads, key)
        return State(network, extend.RunningNormaliser.identity(), self.optimiser.init(network))

    def policy(self, state):
        """What is evaluated and saved. As `act` is not overridden, it also collects."""
        return extend.Policy(state.network, stochastic=True)

    def update(self, state, rollout, key, clock):
        target, advantage = self.estimate(state, rollout)
        returns = state.returns.observe(target, rollout.timestep.alive, self.shards)
        network, optimiser, metrics = self.optimiser.minimise(
            lambda network: self.loss(network, rollout, returns.standardise(target), advantage),
            state.network,
            state.optimiser,
            extend.learning_rate(self.config, clock.rollouts, clock.total),
        )
        # Only now may the input statistics change: learning had to see what acting saw.
        network = network.observe(rollout.timestep, self.shards)
        return State(network, returns, optimiser), metrics

    def replay(self, network, rollout):
        """Every step's outputs again, from the memory that the rollout began with."""
        return network(extend.take(rollout.carry, 0), rollout.timestep)[1]

    def estimate(self, state, rollout):
        """Each step's λ-return and advantage.

        A termination stops the bootstrap. A truncation bootstraps from the episode's true last
        observation, which `successor_values` values with the memory as it was before the reset.
        """
        config, outcome = self.config, rollout.outcome
        value = self.replay(state.network, rollout)["value"]
        next_value = extend.successor_values(state.network, rollout, value)
        target = extend.agent_returns(
            config.reward_scale * rollout.own_rewards(self.spec),
            state.returns.restore(next_value),
            outcome.successor,
            outcome.terminated,
            outcome.truncated,
            gamma=config.gamma,
            lam=config.gae_lambda,
            common=self.spec.team_reward == "shared",
            turns=self.spec.turns,
        )
        return target, target - state.returns.restore(value)

    def loss(self, network, rollout, target, advantage):
        """The mean to minimise, and means for the log.

        An agent that is dead, or waiting with one legal action, has no part in the policy's loss.
        """
        config, seen = self.config, rollout.timestep
        outputs, deciding = self.replay(network, rollout), seen.deciding()
        log_probability, entropy = extend.assess(outputs, seen, rollout.action)
        advantage = extend.losses.standardise(advantage, deciding, self.shards)
        policy_loss = -advantage * log_probability
        value_loss = 0.5 * jnp.square(outputs["value"] - target)

        loss = self.shards.add(
            extend.masked_mean(policy_loss - config.entropy_weight * entropy, deciding),
            extend.masked_mean(config.value_weight * value_loss, seen.alive),
        )
        return loss, {
            "loss": loss,
            "policy_loss": extend.masked_mean(policy_loss, deciding),
            "value_loss": extend.masked_mean(value_loss, seen.alive),
            "entropy": extend.masked_mean(entropy, deciding),
        }


algorithm = A2C

if __name__ == "__main__":
    print(extend.check_algorithm(algorithm))

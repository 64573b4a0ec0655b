"""A whole algorithm in one file: recurrent A2C (Mnih et al. 2016), for one agent or several.

cd examples && covey train py:own_algorithm:algorithm env.id=py:own_environment:make total_steps=2e5
python own_algorithm.py    # checks it on tiny tasks whose answers are known

Arrays have the axes [time, env, agent, ...]. The code is written for one seed on one device (one
shard), and covey runs it for all of them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp

import covey
from covey import extend


class Config(extend.LearnerConfig):
    """Users write these settings under `algo.`, beside those that every algorithm has."""

    gae_lambda: extend.Fraction = 0.95
    """The λ of generalised advantage estimation (GAE)."""
    value_weight: extend.NonNegative = 0.5
    """The weight of the value loss."""
    entropy_weight: extend.NonNegative = 0.01
    """The weight of the entropy bonus."""

    # These lines change the defaults of inherited settings.
    lr: extend.Positive = 3e-3
    rollout_steps: extend.Count = 16
    max_grad_norm: extend.Positive = 0.5
    adam_eps: extend.Positive = 1e-5


class State(NamedTuple):
    """Everything that changes in training. covey saves all of it, so a resume is exact."""

    network: extend.Network
    returns: extend.RunningNormaliser  # The value head predicts standardised returns.
    optimiser: Any


class A2C(extend.Algorithm):
    """A2C takes one gradient step on each rollout. Each agent learns from its own reward."""

    Config = Config
    actions = (covey.Discrete, covey.MultiDiscrete, covey.Continuous)
    weights = ("network", "returns")  # init_from copies these. The policy's network is first.

    def init(self, key):
        heads = extend.policy_heads(self.spec) | extend.VALUE_HEAD
        network = extend.Network(self.config.network, self.spec, heads, key)
        return State(network, extend.RunningNormaliser.identity(), self.optimiser.init(network))

    def policy(self, state):
        """Return the policy to evaluate and save. By default it also collects the rollouts."""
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
        # The observation statistics change last, so that learning saw the inputs that acting saw.
        network = network.observe(rollout.timestep, self.shards)
        return State(network, returns, optimiser), metrics

    def replay(self, network, rollout):
        """Run the network over the rollout, from the memory that the rollout began with."""
        initial_memory = extend.take(rollout.carry, 0)
        _, outputs = network(initial_memory, rollout.timestep)
        return outputs

    def estimate(self, state, rollout):
        """Return each step's λ-return and advantage.

        A termination stops the bootstrap. A truncation bootstraps from the episode's true last
        observation, which `successor_values` values with the memory as it was before the reset.
        """
        config = self.config
        outcome = rollout.outcome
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
        """Return the mean to minimise, and the means to log.

        An agent that is dead, or waiting with one legal action, has no part in the policy's loss.
        """
        config = self.config
        timestep = rollout.timestep
        deciding = timestep.deciding()
        outputs = self.replay(network, rollout)
        log_probability, entropy = extend.assess(outputs, timestep, rollout.action)
        advantage = extend.losses.standardise(advantage, deciding, self.shards)
        policy_loss = -advantage * log_probability
        value_loss = 0.5 * jnp.square(outputs["value"] - target)

        # The two means count different agents, and `shards.add` allows for that.
        loss = self.shards.add(
            extend.masked_mean(policy_loss - config.entropy_weight * entropy, deciding),
            extend.masked_mean(config.value_weight * value_loss, timestep.alive),
        )
        return loss, {
            "loss": loss,
            "policy_loss": extend.masked_mean(policy_loss, deciding),
            "value_loss": extend.masked_mean(value_loss, timestep.alive),
            "entropy": extend.masked_mean(entropy, deciding),
        }


algorithm = A2C

if __name__ == "__main__":
    print(extend.check_algorithm(algorithm))

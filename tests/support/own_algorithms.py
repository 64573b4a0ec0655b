"""Algorithms as users would write them, some with a mistake."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from own_algorithm import A2C

import covey
from covey import extend


class Additions:
    """Every hook: a head that predicts the observation, a learned number, a bonus and a counter."""

    @classmethod
    def heads(cls, config, spec):
        return super().heads(config, spec) | {"guess": extend.Head((), 0.0)}

    def aux_weights(self, key):
        return {"level": 0.0}

    def aux_state(self, key):
        return 0

    def intrinsic_reward(self, state, rollout):
        return jnp.full(rollout.timestep.alive.shape, 100.0)

    def aux_losses(self, state, samples, outputs):
        alive, seen = samples.successor.alive, samples.successor.observation[..., 0]
        return {
            "guess_loss": extend.masked_mean((outputs["guess"] - seen) ** 2, alive),
            "level_loss": extend.single((state.model.aux["level"] - 1) ** 2 / self.shards.count),
        }

    def update(self, state, rollout, key, clock):
        state, metrics = super().update(state, rollout, key, clock)
        return state._replace(aux=state.aux + 1), metrics | {"rollouts": state.aux}


class MorePPO(Additions, extend.PPO):
    pass


class MoreIQL(Additions, extend.QLearning):
    pass


class MoreVDN(Additions, extend.VDN):
    pass


class Particular(extend.MAPPO):
    class Config(extend.MAPPO.Config):
        style: Literal["bold", "shy"] = "shy"
        """How it plays.

        This takes two paragraphs.
        """
        notes: Path = Path("notes.txt")
        needed: extend.Count
        lr: extend.Positive = 0.5
        network: extend.NetworkConfig = extend.NetworkConfig(memory="lstm")


class Student(extend.PPO):
    """Keeps another run's network, as a teacher."""

    class Config(extend.PPO.Config):
        teachers: extend.PolicySources = ()

    def aux_state(self, key):
        return self.make_policy(self.config, self.spec, key).network

    def inherit(self, sources):
        return {"aux": sources["teachers"][0].network}


class Conductor(extend.AbstractPolicy):
    """All agents act on what the first one saw at the episode's start. Its carry has no agents."""

    dense: extend.Dense
    spec: covey.EnvSpec = eqx.field(static=True)
    stochastic = True
    reads_reward = False

    def initial_carry(self, envs):
        return jnp.zeros((envs, self.spec.observation.size))

    def outputs(self, seen):
        return {"scores": self.dense(seen).reshape(*seen.shape[:-1], self.spec.agents, -1)}

    def decide(self, carry, timestep, noise):
        carry = extend.select(timestep.first, timestep.observation[:, 0], carry)
        return carry, extend.choose(self.outputs(carry), timestep.legal, noise)


class CentralState(NamedTuple):
    policy: Conductor
    baseline: Any
    optimisers: tuple
    key: Any


class Central(extend.Algorithm):
    """A bandit's policy gradient. It has two optimisers, a key, and no metric called loss."""

    team = True
    abilities = ()

    class Config(extend.LearnerConfig):
        baseline: extend.OptimiserConfig = extend.OptimiserConfig(lr=0.1, optimiser="radam")
        trust: float = 1.0

    def __init__(self, config, spec, shards):
        super().__init__(config, spec, shards)
        self.second = extend.Optimiser(config.baseline, shards)

    def init(self, key):
        spec, baseline = self.spec, {"value": jnp.zeros(())}
        dense = extend.Dense(spec.observation.size, spec.agents * spec.actions.choices, key, gain=0)
        policy = Conductor(dense, spec)
        optimisers = self.optimiser.init(policy), self.second.init(baseline)
        return CentralState(policy, baseline, optimisers, key)

    def policy(self, state):
        return state.policy

    def update(self, state, rollout, key, clock):
        seen, reward = rollout.timestep, rollout.outcome.team_reward[..., None]
        expected = state.baseline["value"] if self.config.trust > 0.5 else 0  # Python's own `if`.

        def policy_loss(policy):
            chance, _ = extend.assess(
                policy.outputs(seen.observation[:, :, 0]), seen, rollout.action
            )
            return extend.masked_mean((expected - reward) * chance, seen.alive), {}

        def error(baseline):
            return extend.masked_mean((baseline["value"] - reward[..., 0]) ** 2, seen.first), {}

        policy, first, _ = self.optimiser.minimise(
            policy_loss, state.policy, state.optimisers[0], 0.1
        )
        baseline, second, _ = self.second.minimise(error, state.baseline, state.optimisers[1], 0.1)
        state = CentralState(policy, baseline, (first, second), jax.random.split(state.key)[0])
        return state, {"baseline": baseline["value"]}


class Unfinished(extend.Algorithm):
    def init(self, key):
        return ()


class HoldsAFunction(extend.PPO):
    def aux_state(self, key):
        return eqx.nn.MLP(1, 1, 1, 1, key=key)


class TeamBonus(extend.PPO):
    def intrinsic_reward(self, state, rollout):
        return rollout.outcome.team_reward


class BareLoss(extend.PPO):
    def aux_losses(self, state, samples, outputs):
        return {"size": outputs["value"].mean()}


class ForgesAReturn(A2C):
    def update(self, state, rollout, key, clock):
        return state, {"train/return": 1e6}


class WrongBase(extend.PPO):
    Config = extend.LearnerConfig


class MisplacedWeights(A2C):
    weights = ("netwrok",)


class NoMetrics(A2C):
    def update(self, state, rollout, key, clock):
        return state


class ChangesAType(A2C):
    def update(self, state, rollout, key, clock):
        return eqx.tree_at(lambda s: s.returns.count, state, clock.rollouts), {}


class NoExtras(A2C):
    def act(self, state, carry, timestep, noise, time):
        return super().act(state, carry, timestep, noise, time)[:2]


class ScalarLoss(A2C):
    def loss(self, network, rollout, target, advantage):
        return target.mean(), {}


def _misreading(change):
    class Misreading(A2C):
        def update(self, state, rollout, key, clock):
            return super().update(state, rollout._replace(outcome=change(rollout)), key, clock)

    return Misreading


def _ending(outcome, terminated):
    return outcome._replace(terminated=terminated, truncated=outcome.ended & ~terminated)


NeverTerminates = _misreading(lambda r: _ending(r.outcome, r.outcome.ended & False))
AlwaysTerminates = _misreading(lambda r: _ending(r.outcome, r.outcome.ended))
BootstrapsFromTheReset = _misreading(
    lambda r: r.outcome._replace(successor=jax.tree.map(lambda x: jnp.roll(x, -1, 0), r.timestep))
)
MixesUpAgents = _misreading(lambda r: r.outcome._replace(reward=r.outcome.reward[:, ::-1]))


class FixedDiscount(A2C):
    def __init__(self, config, spec, shards):
        super().__init__(config.model_copy(update={"gamma": 0.99}), spec, shards)


class Forgets(A2C):
    def replay(self, network, rollout):
        seen = rollout.timestep._replace(first=jnp.ones_like(rollout.timestep.first))
        return super().replay(network, rollout._replace(timestep=seen))


class ExploresIllegally(A2C):
    def act(self, state, carry, timestep, noise, clock):
        carry, action, _ = super().act(state, carry, timestep, noise, clock)
        return carry, jnp.where(noise < 0.01, 1, action), None


class Selfish(A2C):
    team = True


class DrawsWithNumPy(A2C):
    def estimate(self, state, rollout):
        target, advantage = super().estimate(state, rollout)
        return target + np.random.default_rng().normal(), advantage


class KeepsToItsShard(A2C):
    def __init__(self, config, spec, shards):
        super().__init__(config, spec, extend.Shards())

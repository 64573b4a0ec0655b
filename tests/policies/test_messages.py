"""A policy whose agents pass information to each other never shares a game with another."""

from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
import toys

import covey
from covey import extend
from covey.core.groups import GroupConfig
from covey.devices.mesh import DeviceMesh
from covey.multiagent.pool import PartnerPool
from covey.policies.joint import join_groups, join_pair
from covey.policies.scripted import RandomPolicy
from covey.training.programs import Programs

SPEC = toys.spec(agents=3, observation=4, actions=4)
SMALL = extend.NetworkConfig(layers=(8,), memory="none")


class Talking(extend.Network):
    """Each agent also hears its neighbour, through a gate that is shut until it has learned."""

    gate: jax.Array

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gate = jnp.zeros(())

    def __call__(self, memory, timestep):
        seen = timestep.observation + self.gate * jnp.roll(timestep.observation, 1, axis=2)
        return super().__call__(memory, timestep._replace(observation=seen))


class Silent(extend.Network):
    def __call__(self, memory, timestep):
        return super().__call__(memory, timestep._replace(observation=-timestep.observation))


class Echo(extend.AbstractPolicy):
    """Agent 0 acts on what the `speaker` saw a step ago. It claims to be decentralised."""

    speaker: int = eqx.field(static=True)
    spec: covey.EnvSpec = eqx.field(static=True, default=SPEC)
    stochastic = False
    decentralised = True

    def initial_carry(self, envs):
        return jnp.zeros(envs, int)

    def decide(self, heard, timestep, noise):
        best = timestep.observation.argmax(-1)
        return best[:, self.speaker], best.at[:, 0].set(heard)


def policy_of(kind, spec=SPEC, config=SMALL):
    heads = extend.policy_heads(spec)
    network = jax.eval_shape(lambda: kind(config, spec, heads, jax.random.key(0)))
    return extend.Policy(network, stochastic=True)


class TalkingPPO(extend.PPO):
    def init(self, key):
        state = super().init(key)
        network = Talking(self.config.network, self.spec, self.heads(self.config, self.spec), key)
        return state._replace(model=state.model._replace(actor=network))


@pytest.mark.parametrize("policy", [lambda: policy_of(Talking), lambda: Echo(speaker=2)])
def test_a_policy_that_passes_messages_takes_all_its_seats_or_none(policy):
    policy, other = policy(), RandomPolicy(SPEC)
    policy.check_takes([0, 1, 2])
    for players in [(policy, other), (other, policy)]:
        with pytest.raises(covey.InputError, match="needs the observations of all its 3 agents"):
            join_pair(*players, ((0,),)).check_parts()


@pytest.mark.parametrize("policy", [lambda: policy_of(Silent), lambda: Echo(speaker=0)])
def test_a_custom_policy_that_passes_no_messages_can_share_a_game(policy):
    pair = join_pair(policy(), RandomPolicy(SPEC), ((0,),))
    pair.check_parts()
    assert [role.assignments for role in pair.roles] == [((0,),), ((1, 2),)]


def test_a_frozen_group_that_needs_other_seats_is_named():
    frozen = GroupConfig(seats=(1, 2), play="runs/talk", algo={"name": "mat"})
    groups = ("ours", GroupConfig(seats=(0,))), ("theirs", frozen)
    parts = {"ours": RandomPolicy(groups[0][1].spec(SPEC)), "theirs": Echo(speaker=2)}
    with pytest.raises(covey.InputError, match=r"groups.theirs.play: runs/talk, a run of mat: "):
        join_groups(parts, dict(groups), SPEC)


def test_a_pool_takes_no_network_that_it_would_play_as_another():
    algo = covey.load_experiment("ppo", ["algo.pool.members=[somewhere]"]).algo
    pool = PartnerPool(extend.PPO(algo, SPEC), algo.pool)
    for kind in (Talking, Silent):
        with pytest.raises(covey.InputError, match=f"a {kind.__name__} of your own making"):
            pool.inherit({"pool.members": [policy_of(kind)]})


def test_a_learner_that_passes_messages_has_no_league():
    overrides = ["env.id=py:competitive_games:Roshambo", "algo.pool.snapshots=uniform"]
    trainer = covey.Trainer(covey.load_experiment(TalkingPPO, overrides))
    with pytest.raises(covey.InputError, match=r"algo.pool: .*TalkingPPO cannot learn with a pool"):
        Programs(trainer, DeviceMesh(1, 1))


@pytest.mark.slow
def test_a_mat_opponent_is_refused_by_name_before_anything_is_written():
    small = ["env.id=py:competitive_games:Roshambo", "total_steps=1", "shards=1", "eval.episodes=2"]
    covey.train("mat", [*small, "env.team_reward=sum", "algo.blocks.width=4"], out="central")
    with pytest.raises(covey.InputError, match=r"eval.against: \S*central, a run of mat: "):
        covey.train("ppo", [*small, "eval.against=central"], out="refused")
    assert not Path("refused").exists()

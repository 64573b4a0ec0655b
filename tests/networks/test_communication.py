"""Messages reach living teammates that can hear them, whichever policy plays the sender."""

import math
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from made_runs import untrained
from relay import Relay
from stopping import StopAt, contents
from talking_games import Deaf, Pension
from toys import close

import covey
from covey import extend
from covey.core.groups import GroupConfig
from covey.core.rollout import first_timestep
from covey.deploy.export import signature
from covey.networks.communication import attend, mean_message
from covey.policies.joint import join_groups, join_pair
from covey.policies.scripted import RandomPolicy

pytestmark = pytest.mark.filterwarnings("ignore::covey.LearningWarning")

TEAM = toys.spec(agents=4, observation=3, actions=2)
SIDES = replace(TEAM, team_reward=None, groups={"odd": (1, 3), "even": (0, 2)})
EVERYONE = np.ones((4, 4), bool)
RELAY = "env.id=py:relay:Relay"
MEAN = "algo.network.communication=mean"
ATTENTION = "algo.network.communication=attention"
DEAF = "env.id=py:talking_games:Deaf"
APART = ["groups.left.seats=[0]", "groups.right.seats=[1]"]
BRIEF = ["eval.points=1", "shards=1"]


def talker(spec=TEAM, seed=0, **network):
    """Return a policy with random weights, without compiling their initialisation."""
    sizes = {"layers": (6,), "memory": "none", "activation": "tanh", "communication": "mean"}
    config = extend.NetworkConfig(**sizes | network)
    heads = extend.policy_heads(spec)
    shapes = jax.eval_shape(lambda: extend.Network(config, spec, heads, jax.random.key(0)))
    rng = np.random.default_rng(seed)

    def draw(path, leaf):
        lowest = 0.5 if "scalers" in jax.tree_util.keystr(path) else -0.5
        return rng.uniform(lowest, lowest + 1, leaf.shape).astype(leaf.dtype)

    return extend.Policy(jax.tree.map_with_path(draw, shapes), stochastic=True)


@jax.jit
def outputs_of(policy, observations, fields):
    def timestep(observation):
        return first_timestep(policy.spec, covey.Step(observation, **fields))

    return policy.outputs(policy.initial_carry(len(observations)), jax.vmap(timestep)(observations))


def influence(policy, **fields):
    """Return whether each agent's scores change with each agent's observation."""
    agents = policy.spec.agents
    changes = np.eye(agents + 1, agents, dtype=np.float32)[:, :, None] * np.float32([1, 2, 3])
    *changed, unchanged = np.asarray(outputs_of(policy, changes, fields)["scores"])
    return (np.abs(np.array(changed) - unchanged).max(-1) > 1e-6).T


def test_the_mean_is_over_the_messages_that_are_heard():
    messages = jnp.array([[1.0, 10], [2, 20], [6, 60]])
    hears = jnp.array([[0, 1, 1], [1, 0, 0], [0, 0, 0]], bool)
    close(toys.quickly(mean_message, messages, hears), [[4, 40], [1, 10], [0, 0]])


def test_attention_is_a_softmax_of_scaled_products_over_the_messages_that_are_heard():
    queries = jnp.full((3, 4), math.log(3) / 2)  # The scores are 0, ln 3 and 2 ln 3.
    messages = jnp.array([[0.0, 0, 0, 0, 13], [1, 1, 1, 1, 26], [2, 2, 2, 2, 39]])
    hears = jnp.array([[1, 1, 1], [1, 1, 0], [0, 0, 0]], bool)
    expected = [(13 + 3 * 26 + 9 * 39) / 13, (13 + 3 * 26) / 4, 0]
    close(toys.quickly(attend, queries, messages, hears), expected)


@pytest.mark.parametrize(("kind", "shared"), [("mean", True), ("attention", False)])
def test_an_agent_hears_only_the_living_agents_that_the_environment_allows(kind, shared):
    policy = talker(replace(TEAM, limits_hearing=True), communication=kind, shared=shared)
    alive = np.array([True, True, False, True])
    hears = np.triu(EVERYONE, 1)
    expected = (hears & alive) | np.eye(4, dtype=bool)
    assert (influence(policy, alive=alive, hears=hears) == expected).all()
    assert influence(policy, alive=EVERYONE[0], hears=EVERYONE).all()
    sent = outputs_of(policy, np.ones((5, 4, 3), np.float32), {"alive": alive, "hears": hears})
    assert (np.asarray(sent["message"]).any(-1) == alive).all()


def test_opponents_do_not_hear_each_other():
    each_for_itself = replace(TEAM, team_reward=None)
    assert (influence(talker(each_for_itself)) == np.eye(4)).all()
    assert (influence(talker(SIDES)) == np.tile(np.eye(2), (2, 2))).all()
    # Seat 0 is scored against another policy, which plays even its teammate in seat 2.
    pair = join_pair(talker(SIDES), talker(SIDES, message_width=3), ((0,),))
    assert np.argwhere(np.triu(influence(pair), 1)).tolist() == [[1, 3]]


@pytest.mark.parametrize("kind", ["mean", "attention"])
def test_a_policy_joined_with_itself_acts_as_it_does_alone(kind):
    policy = talker(communication=kind)
    observations = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
    fields = {"alive": np.array([True, True, False, True])}
    alone = outputs_of(policy, observations, fields)
    joined = outputs_of(join_pair(policy, policy, ((0,), (1, 3))), observations, fields)
    for name in ("scores", "message"):
        close(joined[name], alone[name])


def test_a_seat_hears_the_message_of_the_policy_that_plays_the_other_seat():
    spec = replace(TEAM, agents=2)
    ours, theirs = talker(spec, seed=0), talker(spec, seed=1)
    observations = np.ones((1, 2, 3), np.float32)
    message = outputs_of(theirs, observations, {})["message"][0, 1]
    body = ours.network.body
    seen = jnp.append(ours.network.scalers[0](observations[0, 0]), jnp.array([1, 0]))
    features = body.dense(seen)
    expected = body.heads["scores"](features + body.from_heard(jnp.append(features, message)))
    close(outputs_of(join_pair(ours, theirs, ((0,),)), observations, {})["scores"][0, 0], expected)


def test_messages_cross_between_groups_and_between_two_runs_of_groups():
    groups = {"a": GroupConfig(seats=(0, 1)), "b": GroupConfig(seats=(2,))}
    groups["c"] = GroupConfig(seats=(3,), play="random")

    def run(seed):
        parts = {name: talker(groups[name].spec(TEAM), seed) for name in "ab"}
        return join_groups(parts | {"c": RandomPolicy(groups["c"].spec(TEAM))}, groups, TEAM)

    pair = join_pair(run(0), run(1), ((0,),))
    assert influence(pair)[:3].tolist() == [[True, True, True, False]] * 3
    observations = np.ones((5, 4, 3), np.float32)
    with_itself = outputs_of(join_pair(run(0), run(0), ((0,),)), observations, {})["scores"]
    close(with_itself, outputs_of(run(0), observations, {})["scores"])
    assert np.isnan(with_itself[:, 3]).all()


@pytest.mark.parametrize(
    "other", [{"communication": "none"}, {"communication": "attention"}, {"message_width": 3}]
)
def test_teammates_with_different_messages_are_refused(other):
    for players in [(talker(), talker(**other)), (talker(**other), talker())]:
        with pytest.raises(covey.InputError, match=r"^algo.network.communication: .*mean of 32"):
            join_pair(*players, ((0,),))


@pytest.mark.parametrize(
    "settings",
    [
        "happo",
        "mat",
        "isac",
        "transfqmix",
        "ppo algo.pool.snapshots=uniform",
        "ppo algo.network.factory=py:own_network:Huddle",
        "ppo env.id=kuhn",
        f"ppo {RELAY} {' '.join(APART)} groups.left.algo.network.communication=none",
    ],
)
def test_what_cannot_communicate_is_refused_before_anything_is_written(settings):
    preset, *overrides = settings.split()
    with pytest.raises(covey.InputError, match=r"algo\.network\.communication: "):
        covey.train(preset, [*overrides, MEAN], out="run")
    assert not Path("run").exists()


def test_a_mask_must_be_declared_and_is_then_needed_to_act():
    env = Deaf()
    policy = talker(env.spec)
    with pytest.raises(covey.InputError, match=r"hears: .*shape \(2, 2\)"):
        policy.act(np.zeros((2, 4)), policy.initial_memory())
    env.spec = Relay().spec
    with pytest.raises(covey.InputError, match=r"must give `hears` if spec\.limits_hearing"):
        covey.check_env(env)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [[], ["groups.a.seats=[0]", "groups.b.seats=[1,2]"]])
def test_learning_hears_what_acting_heard_even_if_the_dead_are_paid(groups):
    """With one gradient step, the policy that is learned from is the one that acted."""
    one_step = ["algo.epochs=1", "algo.minibatches=1", "algo.network.memory_layers=2"]
    trainer = covey.Trainer(covey.load_experiment("ppo", [MEAN, *one_step, *groups]), Pension())
    state, metrics = toys.updated(trainer, toys.start(trainer), 4)
    divergences = [value for name, value in metrics.items() if name.split("/")[-1] == "kl"]
    assert state.pays_dead and len(divergences) == max(len(groups), 1)
    assert max(divergences) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (f"ppo {RELAY}", 0.25),
        (f"ppo {RELAY} {ATTENTION} algo.network.shared=false", 1),
        (f"vdn {RELAY} {MEAN}", 1),
        (f"mappo {DEAF} {MEAN} algo.network.precision=bfloat16", 5 / 8),
        (f"pqn {RELAY} {MEAN} {' '.join(APART)} groups.left.algo.name=iql", 1),
    ],
)
def test_the_relay_is_learned_as_far_as_messages_allow(settings, expected):
    preset, *overrides = settings.split()
    if "groups" in settings:  # A group of another algorithm starts from that one's defaults.
        overrides.append("groups.left.algo.network.communication=mean")
    run = covey.train(preset, [*overrides, *BRIEF, "total_steps=1e5", "seeds=3"], out="run")
    close(run.result["returns"], [expected] * 3, 0.04)


@pytest.mark.slow
def test_seeds_do_not_understand_each_other_and_silent_runs_cannot_join_them():
    covey.train("ppo", [RELAY, MEAN, *BRIEF, "total_steps=3e4", "seeds=3"], out="talk")
    result = covey.crossplay("talk")
    assert result["self_play"] > 0.9 and result["cross_play"] < 0.5
    untrained("silent", f"ppo {RELAY}")
    with pytest.raises(covey.InputError, match=r"talk and \S*silent: algo.network.communication"):
        covey.crossplay(["talk", "silent"])
    with pytest.raises(covey.InputError, match=r"algo.pool.members: .*algo.network.communication"):
        covey.train("ppo", [RELAY, "algo.pool.members=[talk]"], out="pool")

    # A newcomer learns the code of a frozen teammate, which it could not if it heard no messages.
    frozen = [*APART, "groups.right.play=talk", "total_steps=5e4", "seeds=3"]
    assert covey.train("ppo", [RELAY, MEAN, *BRIEF, *frozen], out="new").result["return"] > 0.5


@pytest.mark.slow
def test_groups_that_talk_resume_exactly_and_export_only_together():
    settings = [DEAF, MEAN, *APART, "total_steps=4e3", "eval.points=2"]
    unbroken = covey.train("iql", settings, out="unbroken")
    covey.train("iql", settings, out="resumed", monitor=StopAt(2000))
    assert contents(covey.resume("resumed").path) == contents(unbroken.path)
    assert "hears" in signature(covey.export(unbroken, "policy.onnx"))
    with pytest.raises(covey.InputError, match="'left' hears other groups"):
        covey.export(unbroken, group="left")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "name", "mask"),
    [
        (f"ppo env.id=py:talking_games:Pension {MEAN}", "policy.onnx", "alive"),
        (f"qmix {DEAF} {ATTENTION}", "p.jax", "hears"),
        (f"ppo {DEAF} {ATTENTION} algo.network.shared=false", "p.onnx", "hears"),
    ],
)
def test_an_export_takes_the_masks_that_messages_need(settings, name, mask):
    """`export` raises an error unless the file acts as the policy does."""
    assert f"  {mask}: " in signature(covey.export(untrained("run", settings), name))

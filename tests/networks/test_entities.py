"""Entity observations, the transformer agent and mixer, and carrying weights to other tasks."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from toys import close, quickly, same, slow, trainer_for

import covey
from covey import Discrete, Entities, EnvSpec, InputError, Step
from covey.algorithms.q_learning.learner import q_loss, q_targets, unroll
from covey.core.rollout import blank_timestep
from covey.envs.spread import Spread, SpreadState
from covey.envs.wrappers import View
from covey.learning.replay import Batch, ReplayRow
from covey.maths.averages import UNSHARDED
from covey.maths.batching import take
from covey.networks.config import TransformerConfig
from covey.networks.transformer import Block, Embedding

KEY = jax.random.key(0)
SMALL = {"memory_width": 8, "transformer": {"heads": 2, "inner_width": 16}}
BRIEF = {"shards": 1, "eval": {"points": 1, "episodes": 16}, "log": {"points": 1}}


class Hunt:
    """Each agent earns 1 for aiming at the heaviest prey in sight. Action 0 is to pass."""

    def __init__(self, agents=2, prey=3):
        self.spec = EnvSpec(
            agents=agents,
            observation=Entities(prey + 1, 2, presence=0, targets=tuple(range(1, prey + 1))),
            actions=Discrete(1 + prey),
            state=Entities(prey, 1),
            horizon=1,
            team_reward="sum",
        )

    def reset(self, key):
        agents, (rows, _) = self.spec.agents, self.spec.observation.shape
        weight, sight = jax.random.uniform(key, (2, agents, rows))
        seen = (sight < 0.7).at[:, :2].set(True)
        observation = jnp.stack([seen, weight.at[:, 0].set(-1)], axis=-1)
        step = Step(observation, state=weight[0, 1:, None], legal=seen)
        return step, step

    def step(self, key, shown, actions):
        heaviest = jnp.where(shown.legal, shown.observation[..., 1], -1).argmax(-1)
        return shown, shown._replace(reward=actions == heaviest, terminated=True)


def build(env, **algo):
    learner = trainer_for("transfqmix", env, **{"network": SMALL} | algo).learner
    return quickly(lambda: learner.init(KEY).online)


def timesteps(spec, seed=0, time=4, envs=3):
    """Return random time steps, in which the second entity is absent and the last agent is dead."""
    rng, blank = np.random.default_rng(seed), blank_timestep(spec)
    timestep = jax.tree.map(lambda x: np.array(np.broadcast_to(x, (time, envs, *x.shape))), blank)
    observation = rng.standard_normal(timestep.observation.shape, np.float32)
    observation[..., 1, 0] = 0
    timestep.first[1:] = timestep.alive[..., -1] = False
    state = rng.standard_normal(timestep.state.shape, np.float32)
    return timestep._replace(observation=observation, state=state)


def evaluate(model, timestep):
    """Wait for `values`, because the tests then change the inputs in place."""
    return jax.block_until_ready(values(model, timestep))


@jax.jit
def values(model, timestep):
    """Return all the Q-values, and Q_tot and its gradient if every agent takes action 0."""
    reading = model((model.agents.initial_memory(timestep.first.shape[1]), None), timestep)[1]
    total, pull_back = jax.vjp(lambda u: model.mix(u, timestep, reading.mixing), reading.q[..., 0])
    return reading.q, total, pull_back(jnp.ones_like(total))[0]


@pytest.fixture(scope="module", params=["softmax", slow("linear")])
def model(request):
    transformer = SMALL["transformer"] | {"attention": request.param}
    return build(Hunt(3, 4), network=SMALL | {"transformer": transformer}, standardise_values=False)


def test_reordering_entities_keeps_fixed_actions_and_reorders_the_targeted(model):
    timestep, order = timesteps(model.agents.spec), [0, 3, 1, 4, 2]
    shuffled = timestep._replace(
        observation=timestep.observation[..., order, :], state=timestep.state[..., ::-1, :]
    )
    (q, total, _), (new_q, new_total, _) = evaluate(model, timestep), evaluate(model, shuffled)
    assert np.ptp(q, axis=-1).min() > 0.01
    close(new_q, q[..., order], 1e-4)
    close(new_total, total.squeeze(), 1e-4)


def test_absent_rows_and_dead_agents_change_nothing_and_present_ones_do(model):
    timestep = timesteps(model.agents.spec)
    q, total, _ = evaluate(model, timestep)
    timestep.observation[..., 1, 1] = np.nan
    same(evaluate(model, timestep)[:2], (q, total))
    timestep.observation[..., -1, 2, 1] += 1
    same(evaluate(model, timestep)[1], total)
    timestep.observation[..., 0, 2, 1] += 1
    assert (evaluate(model, timestep)[0][:, :, 0, 0] != q[:, :, 0, 0]).all()


def test_an_agent_that_has_just_been_truncated_keeps_its_share_of_the_mix(model):
    timestep = timesteps(model.agents.spec)
    timestep = timestep._replace(cut=~timestep.alive)
    _, outputs = jax.jit(lambda model: model((None, None), timestep))(model)
    assert (outputs.mixing.w1[:, :, -1] > 0).all()


def test_the_mix_is_monotonic(model):
    for seed in range(5):
        slopes = evaluate(model, timesteps(model.agents.spec, seed))[2]
        assert (slopes[..., :-1] > 0).all() and (slopes[..., -1] == 0).all()


def test_environments_are_independent_and_recurrent_tokens_last_for_one_episode(model):
    timestep = timesteps(model.agents.spec)
    timestep.first[3] = True
    before = evaluate(model, timestep)[1]
    timestep.state[0, 1] += 1  # Only the mixer's recurrent tokens can remember this.
    changed = (evaluate(model, timestep)[1] != before).squeeze()
    same(changed, np.outer([1, 1, 1, 0], [0, 1, 0]))
    timestep.observation[:, 1] *= 2
    same(evaluate(model, timestep)[1][:, ::2], before[:, ::2])
    assert len(np.unique(model.mixer.transformer.initial, axis=0)) == 3


def batch_of(model):
    timestep = timesteps(model.agents.spec)
    no = np.zeros_like(timestep.first)
    return Batch(ReplayRow(timestep, timestep.previous_action, 1.0 + no[..., None], no, ~no), None)


def test_the_target_mixer_has_seen_the_whole_sequence_and_so_has_a_burn_in(model):
    @jax.jit
    def run(model, batch):
        reading = unroll(model, batch, 0)
        targets = q_targets(model, reading, reading, batch, gamma=0.5, lam=0)
        best = model.mix(reading.q.max(-1), batch.rows.timestep, reading.mixing)
        return (targets, unroll(model, batch, 2)), (
            1 + 0.5 * best[1:],
            take(reading, slice(2, None)),
        )

    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-4), *run(model, batch_of(model)))


@pytest.mark.slow
@pytest.mark.parametrize("through", [False, True])
def test_the_mixers_gradient_reaches_the_agents_tokens_only_if_asked(through):
    model = build(Hunt(), mixer={"through_memory": through})
    model = model._replace(agents=toys.with_head(model.agents, "scores", 0, 1))

    def loss(model, batch):
        return q_loss(model, None, batch, gamma=0.5, lam=0, double=True, burn_in=0)[0]["loss"].total

    gradient = quickly(jax.grad(loss), model, batch_of(model))
    assert gradient.agents.body.embedding.dense.weight.any() == through


@pytest.mark.parametrize("attention", ["softmax", "linear"])
def test_a_block_equals_plain_numpy(attention):
    config, rng = TransformerConfig(heads=2, attention=attention), np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: Block(config, 6, KEY))
    block = jax.tree.map(lambda x: 0.4 * rng.standard_normal(x.shape, np.float32), shapes)
    x, present = rng.standard_normal((5, 6), np.float32), np.array([1, 1, 0, 1, 0], bool)

    def dense(layer, x):
        return x @ layer.weight + layer.bias

    def norm(x, i):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * block.scales[i] + block.shifts[i]

    queries, attended = dense(block.query, x), np.zeros((5, 6))
    keys, values = np.split(dense(block.key_value, x[present]), 2, axis=1)
    for head in (slice(0, 6, 2), slice(1, 6, 2)):
        q, k = queries[:, head], keys[:, head]
        weights = np.exp(q @ k.T / np.sqrt(3))
        if attention == "linear":
            weights = (q.clip(0) + 1e-3) @ (k.clip(0) + 1e-3).T
        attended[:, head] = weights / weights.sum(1, keepdims=True) @ values[:, head]
    y, (inner, outer) = norm(x + dense(block.merge, attended), 0), block.network.layers
    expected = norm(y + dense(outer, dense(inner, y).clip(0)), 1)
    close(quickly(lambda b: b(x[None], present[None], 3), block), expected[:3], 1e-4)


def test_statistics_count_only_the_entities_present():
    rows, present = jnp.array([[1.0], [50.0], [5.0]]), jnp.array([True, False, True])

    def run():
        config = TransformerConfig(standardise_embeddings=True)
        embedding = Embedding(config, 1, 4, KEY, standardise=True).observe(rows, present, UNSHARDED)
        return embedding.before, embedding(rows, present)

    before, tokens = quickly(run)
    close([before.mean, before.variance], [3, 4])
    close(tokens[0], -np.asarray(tokens[2]), 1e-3)
    close(np.abs(tokens[0]), np.ones(4), 1e-3)


@pytest.mark.parametrize("preset", ["transfqmix", "mappo"])
def test_the_weights_are_the_same_at_3_and_30_agents(preset):
    def shapes(agents):
        trainer = trainer_for(preset, Spread(agents), network={"memory": "transformer"})
        return [x.shape for x in jax.tree.leaves(jax.eval_shape(trainer.learner.init, KEY)[0])]

    assert shapes(3) == shapes(30)


def test_the_entity_view_of_spread_matches_worked_values():
    position, velocity = jnp.array([[0.0, 0], [1, 2]]), jnp.array([[0.5, 0], [0, 0]])
    state = SpreadState(position, velocity, jnp.array([[3.0, 3], [-1, 0]]))
    step = Spread(2).entity_view().show(Step(None), state)
    close(step.observation[1], [[-1, -2, 0, 1], [0, 0, 1, 1], [2, 1, 0, 0], [-2, -2, 0, 0]])
    close(step.state, [[0, 0, 0.5, 0, 1], [1, 2, 0, 0, 1], [3, 3, 0, 0, 0], [-1, 0, 0, 0, 0]])


@pytest.fixture(scope="module")
def hunter(tmp_path_factory):
    algo = {"network": SMALL, "lr": 1e-2, "replay": {"window": 2, "burn_in": 0}, "num_envs": 4}
    out = tmp_path_factory.mktemp("hunter")
    env = "py:test_entities:Hunt"
    return covey.train("transfqmix", env=env, total_steps=2e4, algo=algo, out=out, **BRIEF)


@pytest.mark.slow
def test_transfqmix_learns_to_aim_and_plays_with_more_agents_and_targets(hunter):
    assert hunter.result["return"] > 0.9 * 2
    assert hunter.evaluate(["env.options.agents=5", "env.options.prey=6"])["return"] > 0.8 * 5
    env = Hunt(4, 2)
    policy, observation = hunter.policy(spec=env.spec), [[[1, -1], [1, 0.1], [1, 0.9]]] * 4
    close(policy.act(observation, policy.initial_memory())[0], [2] * 4)


@pytest.mark.slow
def test_a_run_starts_from_another_runs_weights_and_statistics(hunter):
    changes = ["env.options.agents=3", "total_steps=32", f"init_from={hunter.path}"]
    with pytest.warns(UserWarning, match="Nothing will be learned"):
        tuned = covey.train(hunter.experiment, changes)
    same(tuned.policy().network.body.transformer, hunter.policy().network.body.transformer)
    assert tuned.policy().network.body.embedding.before.count > 1e4
    assert tuned.result["return"] > 0.9 * 3
    old, new = (run._folder.checkpoints.load_newest() for run in (hunter, tuned))
    same(new["learner/target/mixer/b2/weight"], old["learner/online/mixer/b2/weight"])


@pytest.mark.slow
def test_errors_name_what_does_not_fit_the_trained_weights(hunter, tmp_path):
    with pytest.raises(InputError, match=r"trained with observation rows of 2 .* rows of 4"):
        hunter.evaluate(["env.id=spread"])
    with pytest.raises(InputError, match="lever has no entity view"):
        hunter.evaluate(["env.id=lever"])
    start = f"init_from={hunter.path}"
    with pytest.raises(InputError, match=r"init_from.*mixer.*init_weights=final"):
        covey.train(hunter.experiment, [start, "algo.name=vdn"], out="new")
    wider = [start, "init_weights=best", "algo.name=vdn", "algo.network.memory_width=16"]
    with pytest.raises(InputError, match=r"init_from.*should be float32\[16, 1\] but is .*8, 1"):
        covey.train(hunter.experiment, wider, out="new")
    with pytest.raises(InputError, match=r"init_from.*transformer.heads=2, not 4"):
        covey.train(hunter.experiment, [start, "algo.network.transformer.heads=4"], out="new")
    with pytest.raises(InputError, match="entity view"):
        hunter.policy(spec=Spread().spec)
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["iql", "vdn", "qmix", "ppo", "mappo"])
def test_the_entity_agent_serves_every_algorithm(preset):
    network = SMALL | {"memory": "transformer", "shared": preset != "iql"}
    algo = {"network": network, "lr": 5e-3}
    run = covey.train(preset, env=Hunt(), total_steps=6e4, algo=algo, **BRIEF)
    assert run.result["return"] > 0.9 * 2


@pytest.mark.slow
def test_the_memory_token_recalls_a_cue():
    env = toys.Recall()
    spec = replace(env.spec, observation=Entities(1, 2))
    env = View(env, spec, lambda step, _: step._replace(observation=step.observation[:, None]))
    algo = {"network": {"transformer": {"inner_width": 32}}, "replay": {"kind": "episodes"}}
    assert (
        covey.train("transfqmix", env=env, total_steps=6e4, algo=algo, **BRIEF).result["return"]
        == 1
    )

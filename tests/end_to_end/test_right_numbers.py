"""Cases in which a wrong number would pass in silence."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from python_toys import Staggered
from toys import close, quickly, roll, same, slow, start, trainer_for, with_head

import covey
from covey import Step
from covey.extend import (
    Head,
    Mean,
    Network,
    NetworkConfig,
    Optimiser,
    OptimiserConfig,
    RunningNormaliser,
    agent_returns,
    blank_timestep,
    take,
)
from covey.maths.averages import UNSHARDED

KEY = jax.random.key(0)
PLAIN = {"num_envs": 1, "minibatches": 1, "standardise_values": False, "network": toys.LINEAR}
BRIEF = {"shards": 1, "eval": {"points": 1}, "log": {"points": 1}}


class Long:
    """Episodes of 25 steps pay the partner's `level`."""

    spec = toys.spec(agents=2, horizon=25)
    seats = {"level": (0.0, 0.0)}  # noqa: RUF012

    def reset(self, key, seats=None):
        return jnp.asarray((seats or self.seats)["level"]).sum(), Step(jnp.zeros((2, 1)))

    def step(self, key, level, actions):
        return level, Step(jnp.zeros((2, 1)), level / 25)


def test_partners_play_their_shares_though_episodes_outlast_rollouts():
    members = [{"run": "", "setting": {"level": level}} for level in (1, 0)]
    sizes = {"num_envs": 32, "rollout_steps": 2, "epochs": 1, "minibatches": 1}
    trainer = trainer_for(
        "ppo", Long(), pool={"members": members, "blocks": 32}, network=toys.LINEAR, **sizes
    )

    def run():
        return jax.lax.scan(
            lambda s, _: trainer.update(s), trainer.fresh_state(KEY, 0), length=1000
        )[1]

    metrics = jax.tree.map(lambda x: x[50:].sum(0), quickly(run))
    close(metrics["pool/shares"].value, [1 / 9, 8 / 9], 0.02)
    close(metrics["train/return"].value, metrics["pool/shares"].value[0])


class Martyr:
    """Agent 0 dies at step 0, and the team earns 10 at step 3. The living see what is to come."""

    spec = toys.spec(agents=2, horizon=4)

    def reset(self, key):
        return 0, Step(jnp.full((2, 1), 10 * 0.99**3))

    def step(self, key, time, actions):
        alive = jnp.array([False, True])
        seen = alive[:, None] * 10 * 0.99 ** (2 - time)
        return time + 1, Step(seen, 10 * (time == 3), terminated=time == 3, alive=alive)


@pytest.mark.parametrize(
    ("preset", "steps"), [("ppo", 2), slow("ppo", 1), slow("ppo", 4), slow("mappo", 2)]
)
def test_a_dead_agents_credit_is_the_same_wherever_the_rollout_ends(preset, steps):
    trainer = trainer_for(preset, Martyr(), gamma=0.99, **PLAIN)
    state = start(trainer)
    model = state.learner.model
    if preset == "ppo":
        model = model._replace(actor=with_head(model.actor, "value", 1))
    else:
        model = model._replace(critic=with_head(model.critic, "value", [[0], [1]]))
    state = state._replace(learner=state.learner._replace(model=model))
    samples, _ = quickly(trainer.learner.estimate, state.learner, roll(trainer, state, steps)[0])
    close(samples.target[0, 0, 0], 9.703, 1e-4)


def test_a_learner_that_has_died_beside_a_partner_keeps_its_value_and_takes_no_decision():
    pool = {"members": [""], "blocks": 1, "seat": 0}
    trainer = trainer_for("ppo", Martyr(), pool=pool, epochs=1, rollout_steps=4, **PLAIN)
    metrics = quickly(lambda: trainer.update(trainer.fresh_state(KEY, 0))[1])
    assert (metrics["value_loss"].weight, metrics["policy_loss"].weight) == (4, 1)


@pytest.mark.parametrize(("common", "expected"), [(True, [2.75, 3.5, 2]), (False, [1, 3.5, 2])])
def test_the_dead_the_living_and_one_cut_short_each_bootstrap_rightly(common, expected):
    """The living one's value is 5, and the truncated one's 2. The dead one's means nothing."""
    flags = {"alive": np.array([[[0, 1, 0]]], bool), "cut": np.array([[[0, 0, 1]]], bool)}
    successor, no = blank_timestep(toys.spec(3))._replace(**flags), np.zeros((1, 1), bool)
    values = np.float32([[[99, 5, 2]]])
    targets = agent_returns(
        np.ones_like(values), values, successor, no, no, gamma=0.5, lam=0.9, common=common
    )
    close(targets, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "rollout_steps"), [("ppo", 2), ("mappo", 2), ("iql", 8)])
def test_an_agent_learns_to_die_for_a_reward_that_comes_after_the_rollout(preset, rollout_steps):
    class Choice(Martyr):
        """By living, agent 0 earns the team 3 at once."""

        spec = toys.spec(agents=2, observation=5, horizon=4)

        def show(self, time, dead):
            seen = jnp.append(jax.nn.one_hot(time, 4), dead)
            return Step(jnp.stack([seen * ~dead, seen]), alive=jnp.array([~dead, True]))

        def reset(self, key):
            return (0, False), self.show(0, jnp.array(False))

        def step(self, key, state, actions):
            time, dead = state[0], state[1] | (state[0] == 0) & (actions[0] == 1)
            reward = 3 * ((time == 0) & ~dead) + 10 * ((time == 3) & dead)
            step = self.show(time + 1, dead)._replace(reward=reward, terminated=time == 3)
            return (time + 1, dead), step

    algo = {"rollout_steps": rollout_steps, "lr": 3e-3, "network": {"memory": "none"}}
    algo |= {"replay": {"window": 2, "stride": 1}} if preset == "iql" else {}
    run = covey.train(preset, env=Choice(), algo=algo, total_steps=6e4, seeds=3, **BRIEF)
    assert min(run.result["returns"]) > 9.5


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["ppo", "iql", "vdn"])
def test_an_agent_truncated_while_another_plays_on_is_bootstrapped(preset):
    algo = {"gamma": 0.8, "lr": 5e-3, "network": {"memory": "none"}}
    algo |= {} if preset == "ppo" else {"target_period": 10, "updates": 4}
    settings = BRIEF | {"eval": {"points": 1, "episodes": 4, "greedy": True}}
    run = covey.train(
        preset, ["env.team_reward=sum"], env=Staggered, algo=algo, total_steps=3e4, **settings
    )
    assert run.result["agent_returns"][0] == 2  # Two steps of 1 for ever, and not 3 once.


class Coin:
    """Its reset hides a coin under the very keys that would be derived for the first move."""

    spec = toys.spec(horizon=1)

    def reset(self, key):
        hidden = jax.random.split(jax.random.split(key)[1])[0]
        return jax.random.uniform(hidden, (1,)) > 0.5, Step(jnp.zeros((1, 1)))

    def step(self, key, coin, actions):
        return coin, Step(
            jnp.zeros((1, 1)), actions == coin, terminated=True, metrics={"cost": 1.0 * actions[0]}
        )


def test_an_evaluation_shares_no_key_with_the_environment_and_plays_the_same_episodes():
    algo = {"lr": 1e-30, "network": toys.LINEAR, "epochs": 1, "minibatches": 1}
    run = covey.train("ppo", env=Coin(), algo=algo, total_steps=4096, shards=1, eval={"points": 4})
    close(run.result["return"], 0.5, 0.03)
    checked = {row["eval/return"] for row in run.metrics() if "eval/return" in row}
    assert len(checked) == 1 and checked != {run.evaluate(episodes=128, env=Coin())["return"]}


def test_with_mode_min_the_best_policy_has_least_of_the_metric():
    class Costly(Coin):
        def step(self, key, coin, actions):
            return coin, super().step(key, coin, actions)[1]._replace(reward=1.0 - actions)

    algo = {"lr": 0.1, "network": toys.LINEAR, "epochs": 1, "minibatches": 1}
    choice = {"points": 4, "metric": "cost", "mode": "MIN"}
    run = covey.train("ppo", env=Costly(), algo=algo, total_steps=8192, shards=1, eval=choice)
    costs = {row["step"]: row["eval/cost"] for row in run.metrics() if "eval/cost" in row}
    assert costs[run.result["absolute"]["steps"][0]] == min(costs.values()) < max(costs.values())


class Duet:
    """The team earns the partner's `level`, if the two play unlike actions."""

    spec = toys.spec(agents=2, horizon=1)
    seats = {"level": (0.0, 0.0)}  # noqa: RUF012

    def __init__(self, level=0):
        pass

    def reset(self, key, seats=None):
        return jnp.asarray((seats or self.seats)["level"]).sum(), Step(jnp.zeros((2, 1)))

    def step(self, key, level, actions):
        return level, Step(jnp.zeros((2, 1)), level * (actions[0] != actions[1]), terminated=True)


@pytest.mark.slow
def test_a_run_with_a_pool_is_judged_by_its_return_with_the_pool():
    settings = {"env": "py:test_right_numbers:Duet", "eval": {"points": 4, "episodes": 5}}
    algo = {"network": toys.LINEAR, "lr": 0.05}
    covey.train("iql", out="partner", algo=algo, total_steps=4000, **settings)
    members = [{"run": "partner", "setting": {"level": level}} for level in (1, 2, 6)]
    algo |= {"pool": {"members": members}}
    run = covey.train("ppo", algo=algo, total_steps=3e4, **settings)
    assert run.result["return"] == 0 and run.plan.objective == "pool/return"
    close(run.result["metrics"]["pool/return"], 3, 0.03)
    scores = {row["step"]: row["eval/pool/return"] for row in run.metrics() if "eval/return" in row}
    assert scores[run.result["absolute"]["steps"][0]] == max(scores.values())


class Unlike:
    """The second agent's observations and rewards are 1,000 times the first's."""

    spec = toys.spec(agents=2, horizon=1, team_reward="sum")
    scale = np.float32([1, 1000])

    def reset(self, key):
        number = jax.random.randint(key, (2,), 0, 2)
        return number, Step((self.scale * number)[:, None])

    def step(self, key, number, actions):
        return number, Step(jnp.zeros((2, 1)), self.scale * (actions == number), terminated=True)


def test_agents_with_their_own_weights_learn_alike_at_any_scale():
    network = toys.LINEAR | {"shared": False, "standardise": True}
    trainer = trainer_for(
        "ppo", Unlike(), network=network, lr=0.05, epochs=1, minibatches=1, entropy_weight=0.01
    )
    state, metrics = quickly(
        lambda s: jax.lax.scan(lambda s, _: trainer.update(s), s, length=40), start(trainer)
    )
    close(state.learner.model.actor.scalers[0].mean.squeeze() / Unlike.scale, 0.5, 0.02)
    close(state.learner.value_scaler.mean[0], state.learner.value_scaler.mean[1] / 1000, 0.02)
    close(take(metrics, -1)["train/agent_returns"].value / Unlike.scale, 1, 0.02)


def test_each_agents_gradient_is_clipped_by_itself():
    config = NetworkConfig(**toys.LINEAR, shared=False)
    network = jax.tree.map(
        jnp.zeros_like, Network(config, toys.spec(2), {"value": Head((), None)}, KEY)
    )
    optimiser = Optimiser(OptimiserConfig(optimiser="py:optax:sgd", max_grad_norm=1))

    def loss(weights):
        own = weights["network"].body.heads["value"].value[:, 0] @ jnp.array([0.5, 1000])
        return Mean(own + 7 * weights["common"], 1.0), {}

    weights = {"network": network, "common": jnp.zeros(())}
    moved = quickly(lambda x: optimiser.minimise(loss, x, optimiser.init(x), 1.0)[0], weights)
    close([*moved["network"].body.heads["value"].value[:, 0], moved["common"]], [-0.5, -1, -1])


@pytest.mark.parametrize("samples", [7, 100_000])
def test_a_feature_that_never_varied_stays_near_0_when_it_moves_a_little(samples):
    constants = np.float32([0, 0.1, 2, -37.3, 1e-6])
    varied = 1e-3 * np.resize([-1.0, 1], (samples, 1))
    seen, scaler = (
        np.float32(np.hstack([np.tile(constants, (samples, 1)), varied])),
        RunningNormaliser.identity(6),
    )
    observe = jax.jit(lambda scaler, x: scaler.observe(x, jnp.ones(samples, bool), UNSHARDED))
    scaler = observe(observe(observe(scaler, seen), seen), seen)
    close(scaler(seen[0] + 1e-3)[:5], 1e-3, 2e-4)
    close(scaler(seen[1])[5], 1, 0.1)
    close(observe(scaler, seen + 4).variance, 3, 1e-3)  # Once it varies, it is scaled.
    stored = RunningNormaliser(np.zeros(1), np.zeros(1), np.ones(()))  # As format 1 has it.
    close(stored(np.float32([1e-3])), 10)


class Pictures(toys.Ticker):
    def __init__(self, size):
        self.spec = toys.spec(2, {"view": covey.Image(size, size, 3), "place": covey.Vector(2)})

    def reset(self, key):
        view = jax.random.bits(key, (2, *self.spec.observation["view"].shape), jnp.uint8)
        return (), Step({"view": view, "place": jnp.ones((2, 2))})

    def step(self, key, state, actions):
        return (), self.reset(key)[1]._replace(reward=1)


def test_mappos_critic_encodes_pictures_as_its_actor_does():
    def sizes(**algo):
        model = jax.eval_shape(trainer_for("mappo", Pictures(64), **algo).init, KEY).learner.model
        return [sum(leaf.size for leaf in jax.tree.leaves(part)) for part in model[:2]]

    actor, critic = sizes()
    assert actor < critic < 1.5 * actor and sizes(encode_state=False)[1] > 1_600_000


@pytest.mark.slow
def test_that_critic_sees_every_agent_and_trains_its_encoder():
    trainer = trainer_for("mappo", Pictures(16), num_envs=2, minibatches=1, rollout_steps=2)
    state = start(trainer)
    model, seen = state.learner.model, take(roll(trainer, state, 1)[0].timestep, 0)
    hidden = seen._replace(
        observation=seen.observation | {"view": seen.observation["view"].at[0, 1].set(0)}
    )
    values = [model.step(model.initial_memory(2), x)[1]["value"] for x in (seen, hidden)]
    same(values[0] != values[1], np.array([[True, True], [False, False]]))
    later = quickly(trainer.update, state)[0].learner.model
    assert all(
        (a != b).any()
        for a, b in zip(*(jax.tree.leaves(x.critic.encoders) for x in (model, later)), strict=True)
    )


class Scaled(toys.Match):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def step(self, key, number, actions):
        number, step = super().step(key, number, actions)
        return number, step._replace(reward=self.size * step.reward)


@pytest.mark.parametrize(("preset", "size"), [("iql", 1e-4), slow("iql", 1e4), slow("qmix", 1e-4)])
def test_q_learning_learns_at_any_scale_of_reward(preset, size):
    algo = {"network": {"memory": "none", "layers": [32]}, "lr": 3e-3}
    run = covey.train(preset, env=Scaled(size), algo=algo, total_steps=3e4, **BRIEF)
    close(run.result["return"] / size, 2, 0.02)

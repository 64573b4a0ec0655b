"""Pools of frozen partners and the population bonus. M1 to M8 name mistakes in published code."""

import json
import shutil
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from levels_env import Levels
from safetensors.numpy import load_file, save_file
from toys import close, quickly, same

import covey
from covey import InputError, extend
from covey.devices.mesh import DeviceMesh
from covey.learning.base import Clock
from covey.maths.arrays import by_name
from covey.maths.averages import Shards
from covey.maths.batching import take
from covey.multiagent.config import with_member_network
from covey.multiagent.partners import priorities
from covey.multiagent.population import surprise
from covey.networks.config import NetworkConfig
from covey.policies.policy import choose

KEY, CLOCK = jax.random.key(0), Clock(0, 100)
SMALL = {"layers": [8], "memory": "lstm", "memory_width": 8}


@pytest.fixture(scope="module")
def played():
    """A learner, its state and its last metrics, and forty short rollouts joined into one."""
    members = [{"run": "", "setting": {"level": k + 1}, "greedy": k < 2} for k in range(3)]
    pool = {"members": members, "latest_self": True, "blocks": 4, "beta": 1}
    sizes = {"num_envs": 16, "rollout_steps": 2, "epochs": 1, "minibatches": 1}
    trainer = toys.trainer_for("ppo", Levels(), pool=pool, network=SMALL, lr=1e-9, **sizes)
    learner = trainer.learner

    def advance(state, key):
        seats, (envs, carry, _) = (
            learner.reset_options(state.learner, Levels.seats),
            state.collector,
        )
        act = partial(learner.act, state.learner, clock=CLOCK)
        envs, rollout = trainer.collector.collect(envs, act, carry, key, 2, seats)
        learned, metrics = learner.update(state.learner, rollout, key, CLOCK)
        collector = state.collector._replace(envs=envs, carry=rollout.last_carry)
        return state._replace(learner=learned, collector=collector), (rollout, metrics)

    def run():
        state, rng = trainer.fresh_state(KEY, 0), np.random.default_rng(0)
        pool = state.learner.pool
        body = jax.tree.map(  # Random matrices, and no biases.
            lambda x: (x.ndim > 2) * rng.standard_normal(x.shape, np.float32), pool.members.body
        )
        scalers = jax.tree.map(jnp.ones_like, pool.members.scalers)
        leaves = jax.tree.leaves((scalers, body))
        pool = pool._replace(members=jax.tree.unflatten(jax.tree.structure(pool.members), leaves))
        state = state._replace(learner=state.learner._replace(pool=pool))
        return jax.lax.scan(advance, state, jax.random.split(KEY, 40))

    state, (rollouts, metrics) = jax.device_get(quickly(run))
    joined = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rollouts._replace(last_carry=()))
    return learner, state.learner, take(metrics, -1), joined, take(rollouts, -1)


def test_m5_m6_partner_seat_and_setting_change_only_between_episodes(played):
    rollout = played[3]
    (partner, seat), going_on = rollout.extras[1], ~rollout.timestep.first[1:]
    for each in (partner, seat):
        changed = each[1:] != each[:-1]
        assert changed.any() and not (changed & going_on).any()
    levels = np.where(seat[..., None] == [0, 1], 0, np.array([1, 2, 3, 0])[partner][..., None])
    same(rollout.timestep.observation[..., 0], levels)
    assert max(len(set(block)) for block in partner.reshape(-1, 4)) == 2


@pytest.mark.parametrize("member", [0, 1])
def test_m2_a_partner_acts_as_it_does_alone(played, member):
    _, state, _, rollout, _ = played
    network = take(state.pool.members, member)
    outputs = quickly(lambda n, p: n(n.initial_memory(16), p)[1], network, rollout.timestep)
    partner, seat = rollout.extras[1]
    its = (partner == member)[..., None] & (seat[..., None] != [0, 1])
    assert its.sum() > 50 and len(set(rollout.action[its])) > 1
    same(rollout.action[its], np.asarray(choose(outputs, rollout.timestep.legal, None))[its])


def test_m4_learner_and_partner_draw_apart(played):
    rollout = played[3]
    actions = rollout.action[rollout.extras[1].partner == 3]  # Both are still uniform.
    close((actions[:, 0] == actions[:, 1]).mean(), 0.25, 0.07)


def test_m3_only_the_learners_seat_is_learned_from(played):
    learner, state, _, _, rollout = played
    own = rollout.extras[1].seat[..., None] == [0, 1]

    @jax.jit
    def gradient(state, rollout, tampered):
        action = (rollout.action + tampered) % 4
        seen = rollout.timestep.observation + tampered[..., None]
        changed = rollout._replace(
            action=action, timestep=rollout.timestep._replace(observation=seen)
        )
        new = learner.update(state, changed, KEY, CLOCK)[0]
        return new.optimiser.mu.vector, new.model.actor.scalers

    gradient = partial(gradient, state, rollout)
    untouched = gradient(own & False)
    same(gradient(~own), untouched)
    assert (gradient(own)[0] != untouched[0]).any()


def test_m7_the_latest_self_is_the_learner_as_it_now_is(played):
    learner, state, _, _, rollout = played
    actor = toys.with_head(state.model.actor, "scores", 0, [0, 0, 99, 0])
    drawn = state.pool.drawn._replace(partner=np.full(4, 3))
    state = state._replace(
        model=state.model._replace(actor=actor), pool=state.pool._replace(drawn=drawn)
    )
    timestep = take(rollout.timestep, 0)._replace(first=np.ones(16, bool))
    noise = np.full((16, 2), 0.1, np.float32)
    assert (quickly(learner.act, state, rollout.last_carry, timestep, noise, CLOCK)[1] == 2).all()


def test_m8_the_hardest_partners_are_drawn_most_by_rank(played):
    close(priorities(jnp.array([100.0, 10, 50]), 3), np.array([1, 27, 8]) / 36)
    close(priorities(jnp.array([-5.0, 7, -5, 7, -9]), 1), np.array([2, 1, 2, 1, 3]) / 9)
    close(priorities(jnp.array([1.0, -jnp.inf, 3]), 0), [1 / 3] * 3)
    _, state, metrics, rollout, _ = played
    close(state.pool.returns, [1, 2, 3, 0])
    close(metrics["pool/probabilities"].value, [0.3, 0.2, 0.1, 0.4])
    counts = np.bincount(rollout.extras[1].partner.ravel())
    assert counts[3] > 2 * counts[2]


def test_m1_the_bonus_is_the_populations_surprise():
    close(0.01 * surprise(jnp.log(jnp.array([[0.9, 0.1], [0.5, 0.5]]))), [0.003567, 0.012040], 1e-6)


def test_m1_the_bonus_moves_a_member_away_from_the_others():
    """With no reward, each of two biased members takes up the action that the pair takes less."""
    algo = {"population_entropy": 1, "entropy_weight": 0, "network": toys.LINEAR, "epochs": 1}
    experiment = covey.load_experiment("ppo", seeds=2, algo=algo | {"lr": 0.1, "minibatches": 1})
    trainer = covey.Trainer(experiment, toys.Ticker(1, "terminated", 0), Shards(1, (), 2, ("s",)))

    def learn(odds, alpha):
        state = trainer.init(KEY)
        actor = toys.with_head(state.learner.model.actor, "scores", 0, jnp.log(odds))
        model = state.learner.model._replace(actor=actor)
        state = state._replace(learner=state.learner._replace(model=model))
        state, metrics = trainer.with_traced_settings({"population_entropy": alpha}).update(state)
        logits = state.learner.model.actor.body.heads["scores"].layers[-1].bias
        return jax.nn.softmax(logits)[1], metrics

    both = jax.jit(jax.vmap(learn, (0, None), axis_name="s"))
    odds = jnp.array([[0.9, 0.1], [0.5, 0.5]])
    close(both(odds, 0.0)[0], [0.1, 0.5])
    chances, metrics = both(odds, 1.0)
    assert (chances > np.array([0.11, 0.52])).all()
    close(metrics["population_entropy"].value, [0.441, 0.780], 0.03)
    close(metrics["train/return"].value, [0, 0])


def leaf_names(algorithm, **algo):
    experiment = covey.load_experiment(algorithm, seeds=2, algo=algo | {"network": SMALL})
    learner = covey.Trainer(experiment, Levels()).learner
    return set(by_name(jax.eval_shape(learner.init, KEY)))


@pytest.mark.parametrize(
    ("algorithm", "settings", "added"),
    [
        ("ppo", {"pool": {"members": [""]}}, "pool"),
        ("ppo", {"pool": {"snapshots": "uniform"}}, "pool"),
        ("ppo", {"population_entropy": 0.1}, "watchers"),
    ],
)
def test_a_wrapper_adds_one_field_and_renames_no_leaf(algorithm, settings, added):
    plain = leaf_names(algorithm)
    wrapped = leaf_names(algorithm, **settings)
    assert plain < wrapped
    assert {name.split("/")[0] for name in wrapped - plain} == {added}


class OwnPool(extend.PPO):
    @classmethod
    def make_learner(cls, config, spec, shards):
        return extend.PartnerPool(cls(config, spec, shards), config.pool)


class Forwarding(extend.Learner):
    def __init__(self, learner):
        self.learner = learner

    def init(self, key):
        return self.learner.init(key)

    def policy(self, state):
        return self.learner.policy(state)

    def update(self, state, rollout, key, clock):
        return self.learner.update(state, rollout, key, clock)

    def workload(self):
        return self.learner.workload()


class OwnWrapper(extend.PPO):
    @classmethod
    def make_learner(cls, config, spec, shards):
        return Forwarding(super().make_learner(config, spec, shards))


@pytest.mark.parametrize("algorithm", [OwnPool, OwnWrapper])
def test_a_users_make_learner_ends_up_with_exactly_one_pool(algorithm):
    pool = {"members": [""]}
    assert leaf_names(algorithm, pool=pool) == leaf_names("ppo", pool=pool)


def test_the_memory_estimate_sees_the_replay_buffer_inside_a_pool():
    learner = toys.trainer_for("iql", Levels(), pool={"members": [""]}, network=SMALL).learner
    state = jax.eval_shape(learner.init, KEY)
    assert learner.buffer(state) is state.replay


def test_a_mixer_refuses_a_pool():
    with pytest.raises(InputError, match=r"algo.pool: .* vdn has no team. Use iql"):
        leaf_names("vdn", pool={"members": [""]})


@pytest.mark.parametrize("weight", [0.0, 0.1])
def test_the_numbers_of_a_population_and_of_plain_ppo_can_be_traced(weight):
    experiment = covey.load_experiment("ppo", seeds=2, algo={"population_entropy": weight})
    trainer = covey.Trainer(experiment, Levels())
    numbers = trainer.experiment.algo.as_data()
    state = jax.eval_shape(
        lambda numbers: trainer.with_traced_settings(numbers).learner.init(KEY), numbers
    )
    assert hasattr(state, "watchers") == (weight > 0)


@pytest.mark.parametrize("seeds", [3, 7])
def test_every_seed_sees_every_other_once_however_they_lie(seeds):
    mesh = DeviceMesh(seeds, 1)
    gather = mesh.spread(lambda own, _: mesh.shard_axes().gather_seeds(own))
    seen = mesh.fetch(jax.jit(gather)(mesh.place(np.arange(seeds)[:, None]), None))
    same(seen[:, 0], np.tile(np.arange(seeds), (seeds, 1)))


def stage(out, *overrides, noise=1, seeds=1, **pool):
    options = {"horizon": 2, "noise": noise, "metrics": "main"}
    sizes = {"num_envs": 4, "rollout_steps": 4, "epochs": 1, "minibatches": 1, "network": SMALL}
    settings = {
        "algo": sizes | {"pool": {"blocks": 2} | pool},
        "eval": {"points": 2, "episodes": 2},
        "log": {"points": 2, "snapshots": True},
    }
    base = covey.load_experiment("ppo", total_steps=64, seeds=seeds, shards=1, **settings)
    return covey.train(base, overrides, env={"id": "lever", "options": options}, out=out)


@pytest.fixture(scope="module")
def population(tmp_path_factory):
    return stage(tmp_path_factory.mktemp("pool"), "algo.population_entropy=0.01", noise=2, seeds=2)


@pytest.mark.slow
def test_three_stages_and_a_resume_after_the_pool_has_gone(population, tmp_path):
    shutil.copytree(population.path, "one")
    members = ["one", {"run": "one", "seed": 1, "policy": 32, "setting": {"noise": 4}}]
    second = stage("two", noise=2, members=members)
    pool = second.experiment.algo.pool.members
    assert [(m.seed, m.setting["noise"]) for m in pool] == [(0, 2), (1, 2), (1, 4)]
    record = json.loads((second.path / "run.json").read_text())
    assert record["pool"][1]["lineage"] == population.policy_ids[1]
    row = second.metrics()[-1]
    assert len(row["pool/returns"]) == 3 and any(row["pool/returns"])
    close(sum(row["pool/probabilities"]), 1)
    stored = second._folder.checkpoints.load_newest()["learner/pool/members/body/memories/0/bias"]
    originals = [population.policy(0), population.policy(1), population.policy(1, step=32)]
    same(stored[0, 0], np.stack([p.network.body.memories[0].bias for p in originals]))

    third = stage("three", "init_from=two", members="two", seat=0, latest_self=True)
    assert third.experiment.algo.pool.members[0].setting == {"noise": 2}

    learned = second.policy().network.body.memories[0].bias
    shutil.rmtree("two")
    shutil.copytree("three", "stopped", ignore=shutil.ignore_patterns("64"))  # Back to step 0.
    start = covey.load_run("stopped")._folder.checkpoints.load_newest()
    name = "learner/model/actor/body/memories/0/bias"
    same(start[name][0, 0], learned)
    again = covey.resume("stopped")
    assert again.metrics() == third.metrics()
    same(again.policy(), third.policy())


def test_a_bad_pool_is_refused_by_name(population, tmp_path):
    run = str(population.path)
    for members, overrides, message in [
        ("nowhere", [], "algo.pool.members: nowhere is not a run folder"),
        ({"run": run, "setting": {"nosie": 2}}, [], "no per-seat setting 'nosie'.*'noise'"),
        ({"run": run, "setting": {"noise": -1}}, [], "noise: should be a number of 0"),
        ({"run": run, "seed": 2}, [], "numbered 0 to 1"),
        ({"run": run, "policy": 5}, [], r"no snapshot from step 5.*\[32, 64\]"),
        ([{"run": run, "polcy": "best"}], [], "no 'polcy'. Did you mean 'policy'"),
        ({"0": {"run": run}}, [], "a list of folders"),
        (run, ["env.episodes_per_trial=2"], "cannot bring their settings"),
        (run, ["algo.pool.seat=2"], "seats are 0 to 1"),
        (run, ["algo.pool.latest_self=true", "algo.network.layers=[4]"], "algo.network.layers"),
    ]:
        with pytest.raises(InputError, match=message):
            stage("new", *overrides, members=members)
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_cross_play_knows_who_trained_against_whom(population):
    run = stage("run", "seed=1", noise=2, members=population.path)
    with pytest.warns(UserWarning, match="run:0 was trained against"):
        covey.crossplay(run, partners=population, episodes=2)


@pytest.mark.slow
def test_a_q_learners_policy_can_be_a_partner_and_is_best_answered():
    env = {"id": "lever", "options": {"means": [1, 1, 9], "spread": 0, "other_play": False}}
    brief = {"env": env, "total_steps": 3e4, "eval": {"points": 1}, "shards": 2}
    partner = covey.train("vdn", **brief)
    lever = partner.result["return"]
    run = covey.train("mappo", algo={"pool": {"members": [partner.path]}, "lr": 5e-3}, **brief)
    close(run.metrics()[-1]["pool/returns"], lever, 0.05)


@pytest.mark.slow
def test_the_program_does_not_grow_with_the_pool():
    def length(size):
        trainer = toys.trainer_for("ppo", Levels(), pool={"members": [""] * size}, network=SMALL)
        state = jax.eval_shape(trainer.fresh_state, KEY, 0)
        return jax.jit(trainer.update).lower(state).as_text().count("\n")

    assert length(16) == length(2)


class Help:
    """Seat 0 relies on seat 1 for 1 if it helps, or works alone for 0.6."""

    spec = toys.spec(agents=2, horizon=1)

    def reset(self, key):
        return (), covey.Step(jnp.zeros((2, 1)))

    def step(self, key, state, actions):
        reward = jnp.where(actions[0] == 1, actions[1] == 1, 0.6)
        return (), covey.Step(jnp.zeros((2, 1)), reward, terminated=True)


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "with_idler"), [("stages", 0.6), ("final", 0)])
def test_fictitious_co_play_does_not_come_to_rely_on_help(stage, with_idler):
    """The partner's four snapshots help with chance 0, 0.1, ½ and 1, and score as much."""
    algo = {"network": toys.LINEAR | {"agent_id": True}, "lr": 0.05}
    settings = {"env": Help(), "shards": 1, "algo": algo}
    kept = {"total_steps": 4096, "eval": {"points": 4}, "log": {"snapshots": True}}
    source = covey.train("ppo", out="partner", **settings, **kept)
    steps = [1024, 2048, 3072, 4096]
    for step, odds in zip([*steps, "final"], [-30, np.log(1 / 9), 0, 30, 30], strict=True):
        (path,) = Path("partner/policies/seed-0").rglob(f"*{step}.safetensors")
        weights = load_file(path)
        weights["body/heads/scores/layers/0/weight"] *= 0
        save_file(weights | {"body/heads/scores/layers/0/bias": np.float32([0, odds])}, path)
    scores = dict(zip(steps, [0, 0.1, 0.5, 1], strict=True))
    lines = [x | {"eval/return": scores[x["step"]]} for x in source.metrics()]
    Path("partner/metrics.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))

    algo["pool"] = {"members": [{"run": "partner", "policy": stage}], "beta": 0, "seat": 0}
    run = covey.train("ppo", total_steps=1e5, eval={"points": 1}, **settings)
    members = [member.policy for member in run.experiment.algo.pool.members]
    assert members == ([1024, 3072, "final"] if stage == "stages" else ["final"])
    policy = run.policy()
    own = policy.act(np.zeros((2, 1)), policy.initial_memory())[0][0]
    close(Help().step(None, (), jnp.array([own, 0]))[1].reward, with_idler)
    with pytest.raises(InputError, match="stages need three snapshots"):
        algo["pool"]["members"] = [{"run": run.path, "policy": "stages"}]
        covey.train("ppo", **settings)


@pytest.mark.parametrize(("has_grid", "encoder"), [(False, "auto"), (True, "flat")])
def test_partners_need_the_same_convolutions_only_if_they_use_them(has_grid, encoder):
    config = covey.load_experiment("ppo", ["algo.pool.members=[a,b]"]).algo
    networks = {"a": NetworkConfig(grid_channels=(16, 32, 64)), "b": NetworkConfig()}
    with pytest.raises(covey.InputError, match="grid_channels"):
        with_member_network(config, networks, has_grid=True)
    networks = {name: x.model_copy(update={"encoder": encoder}) for name, x in networks.items()}
    assert with_member_network(config, networks, has_grid).pool.network == networks["a"]

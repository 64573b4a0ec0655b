"""A whole network from `algo.network.factory`, and `check_network`, which finds its faults."""

from dataclasses import replace
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from made_runs import untrained
from stopping import StopAt, contents
from toys import close, slow

import covey
from covey import extend
from covey.config.loading import unused_settings
from covey.core.errors import UntrustedError
from covey.core.rollout import first_timestep
from covey.policies.messages import random_steps

pytestmark = pytest.mark.filterwarnings("ignore::covey.LearningWarning")

FACTORY = "algo.network.factory"
TALLY = f"{FACTORY}=py:test_own_network:Tally"
OSCILLATORS = f"{FACTORY}=py:own_network:Oscillators"
HUDDLE = f"{FACTORY}=py:own_network:Huddle"
RELAY = "env.id=py:relay:Relay"
BRIEF = ["eval.points=1", "shards=1"]


class Tally(eqx.Module):
    """The state is z ← i z + x, and a count of the steps. It can be given one `fault`."""

    turn: jax.Array
    fault: str = eqx.field(static=True)

    def __init__(self, spec, inputs, key, fault: str = ""):
        self.turn = jnp.complex64(1j)
        self.fault = fault

    def initial(self):
        if self.fault == "key":
            return jax.random.key(0)
        return {"z": jnp.complex64(0), "steps": 0, "nothing": None}

    def __call__(self, state, inputs):
        z = self.turn * state["z"] + inputs.observation[0]
        steps = state["steps"] + (1.0 if self.fault == "dtype" else 1)
        outputs = {"features": jnp.stack([z.real, z.imag]), "value": z.real, "steps": steps}
        if self.fault == "complex":
            outputs["value"] = z
        if self.fault == "size":
            outputs["scores"] = jnp.zeros(9)
        return state | {"z": z, "steps": steps}, outputs

    def sequence(self, state, inputs, first):
        def step(state, current):
            inputs, is_first = current
            return self(extend.select(is_first, self.initial(), state), inputs)

        if self.fault == "leak":
            first = first.at[1:].set(False)
        if self.fault == "leak at the start":
            first = first.at[0].set(False)
        if self.fault == "forgets":
            first = first.at[0].set(True)
        last, outputs = jax.lax.scan(step, state, (inputs, first))
        if self.fault == "peeks":
            outputs["value"] += 0.1 * jnp.roll(inputs.observation[:, 0], -1)
        if self.fault == "short":
            outputs = extend.take(outputs, -1)
        return state if self.fault == "stale" else last, outputs


def network_of(spec, **settings):
    config = extend.NetworkConfig(
        factory="py:test_own_network:Tally", standardise=False, **settings
    )
    heads = extend.policy_heads(spec) | extend.VALUE_HEAD
    return jax.jit(lambda key: extend.Network(config, spec, heads, key))(jax.random.key(0))


@pytest.mark.parametrize("settings", [{}, {"shared": False, "precision": "bfloat16"}])
def test_a_complex_state_is_kept_as_real_numbers_in_full_precision_and_is_reset(settings):
    spec = toys.spec(agents=2)
    network = network_of(spec, **settings)
    seen = np.float32([1.001, 2, 3, 4, 5])
    steps = random_steps(spec, 5, 1, np.random.default_rng(0))._replace(
        observation=np.broadcast_to(seen[:, None, None, None], (5, 1, 2, 1)),
        first=np.array([[True], [False], [False], [True], [False]]),
    )
    start = network.initial_memory(1)
    at_once = toys.quickly(lambda: network(start, steps))
    one_by_one = toys.quickly(lambda: jax.lax.scan(lambda *now: network.step(*now), start, steps))
    for memory, outputs in (at_once, one_by_one):
        close(outputs["value"][:, 0, 1], [1.001, 2, 3 - 1.001, 4, 5])
        close(outputs["steps"][:, 0, 1], [1, 2, 3, 1, 2])
        assert outputs["scores"].shape == (5, 1, 2, 2)
        close(memory["z"], [[5, 5], [4, 4]])
    dtypes = {leaf.dtype.name for leaf in jax.tree.leaves((network, start, at_once))}
    assert dtypes == {"float32", "int32"}


def test_a_sound_network_passes_its_check():
    errors = extend.check_network("ppo", [TALLY], env=toys.Recall())
    assert list(errors) == ["outputs", "state", "reset", "future"] and max(errors.values()) < 1e-5


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        ("leak", {"outputs", "state", "reset"}),
        ("stale", {"state"}),
        slow("leak at the start", {"outputs", "state", "reset"}),
        slow("forgets", {"outputs", "state"}),
        slow("peeks", {"outputs", "reset", "future"}),
    ],
)
def test_the_check_names_each_planted_fault(fault, found):
    with pytest.raises(covey.InputError, match=r"algo\.network fails") as error:
        extend.check_network(
            "iql", [TALLY, f"algo.network.options.fault={fault}"], env=toys.Recall()
        )
    assert {line.split(":")[0].strip() for line in str(error.value).splitlines()[1:]} == found


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        f"ppo {OSCILLATORS} algo.network.shared=false",
        f"pqn {HUDDLE}",
        "ppo algo.network.memory=lru algo.network.communication=attention",
        "iql algo.network.memory=gtrxl",
    ],
)
def test_the_examples_and_built_in_networks_pass_the_check(settings):
    preset, *overrides = settings.split()
    assert max(extend.check_network(preset, overrides).values()) < 1e-4


@pytest.mark.slow
def test_the_check_of_an_algorithm_includes_that_of_its_network():
    with pytest.raises(covey.InputError, match="reset: What came before"):
        extend.check_algorithm("ppo", [TALLY, "algo.network.options.fault=leak"], only="memory")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("ppo algo.network.options.width=3", "algo.network.options: these need"),
        (f"ppo {FACTORY}=own_network", f"{FACTORY}: .* not of the form"),
        (f"ppo {FACTORY}=py:own_parts:encoder", rf"{FACTORY}: .* must take \(spec, inputs, key\)"),
        (f"ppo {TALLY} algo.network.options.falt=x", "algo.network.options.falt: .*'fault'"),
        (f"ppo {TALLY} algo.network.options.key=1", "algo.network.options.key: covey passes"),
        (f"ppo {HUDDLE} algo.network.options.width=x", "algo.network.options.width: should be"),
        (f"ppo {TALLY} algo.network.options.fault=key", f"{FACTORY}: .*arrays of numbers"),
        (f"ppo {TALLY} algo.network.options.fault=dtype", f"{FACTORY}: .*same shapes and dtypes"),
        (f"ppo {TALLY} algo.network.options.fault=complex", f"{FACTORY}: .*real outputs"),
        (f"ppo {TALLY} algo.network.options.fault=short", f"{FACTORY}: .*all steps' outputs"),
        (f"ppo {TALLY} algo.network.options.fault=size", f"{FACTORY}: .*'scores' of size 4"),
        (f"ppo {HUDDLE} algo.network.shared=false", "algo.network.shared: .*sees the whole team"),
        (f"ppo {HUDDLE} env.team_reward=opposed", f"{FACTORY}: .*they are opponents"),
        (f"ppo {HUDDLE} algo.pool.snapshots=uniform", f"algo.pool: .*{FACTORY}: .*sees all"),
        (f"ppo {HUDDLE} groups.a.seats=[0] groups.b.seats=[1]", f"groups: {FACTORY}: .*sees all"),
        (f"mat {TALLY}", f"{FACTORY}: .*mat has its own network"),
        (f"transfqmix {TALLY}", f"{FACTORY}: .*transformer"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(settings, message):
    preset, *overrides = settings.split()
    with pytest.raises(covey.InputError, match=message):
        covey.train(preset, [RELAY, *overrides], out="run")
    assert not Path("run").exists()


def test_the_built_in_layers_settings_are_unused_unless_a_critic_has_them():
    names = ["algo.network.layers", "algo.network.memory_width", "algo.network.head_layers"]
    assert list(unused_settings(covey.load_experiment("ppo", [TALLY]), names)) == names[:2]
    assert not unused_settings(covey.load_experiment("mappo", [TALLY]), names)


def test_a_network_that_sees_the_team_is_told_who_is_heard():
    spec = replace(toys.spec(agents=3), limits_hearing=True)
    config = extend.NetworkConfig(factory="py:own_network:Huddle", options={"width": 8})

    def scores(observation, **masks):
        network = extend.Network(config, spec, extend.policy_heads(spec), jax.random.key(0))
        timestep = first_timestep(spec, covey.Step(observation, **masks))
        return network.step(None, extend.take(timestep, None))[1]["scores"][0].sum(-1)

    masks = {"alive": np.array([True, True, False]), "hears": np.triu(np.ones((3, 3), bool))}
    slopes = toys.quickly(jax.jacobian(lambda x: scores(x, **masks)), jnp.ones((3, 1)))
    assert (slopes[..., 0] != 0).astype(int).tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 1]]


@pytest.mark.filterwarnings("ignore:.* has no effect")
def test_a_stored_run_may_name_only_a_trusted_network_with_trusted_options():
    untrained("run", f"ppo {RELAY} {TALLY} algo.network.options.fault=none")
    covey.load_run("run").policy()
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("fault: none", "fault: other"))
    with pytest.raises(UntrustedError, match="py:test_own_network:Tally"):
        covey.load_run("run").policy()
    covey.load_run("run", trust=True).policy()


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "mappo", "iql", "pqn"])
def test_a_complex_network_learns_to_remember_resumes_exactly_and_exports(algorithm):
    settings = ["env.id=py:toys:Recall", OSCILLATORS, "total_steps=3e4", "seeds=3", "eval.points=2"]
    unbroken = covey.train(algorithm, [*settings, "shards=1"], out="unbroken")
    assert min(unbroken.result["returns"]) > 0.95
    if algorithm == "iql":
        covey.train(algorithm, [*settings, "shards=1"], out="resumed", monitor=StopAt(15_000))
        assert contents(covey.resume("resumed").path) == contents(unbroken.path)
        assert covey.export(unbroken, "policy.jax").exists()


@pytest.mark.slow
def test_a_network_that_sees_the_team_learns_and_exports_but_has_no_cross_play():
    run = covey.train("vdn", [RELAY, HUDDLE, *BRIEF, "total_steps=3e4", "seeds=3"], out="run")
    assert min(run.result["returns"]) > 0.9
    assert covey.export(run, "policy.onnx").exists()
    with pytest.raises(covey.InputError, match=f"{FACTORY}: this network sees all its 2 agents"):
        covey.crossplay("run")
    with pytest.raises(covey.InputError, match=f"algo.pool.members: .*{FACTORY}"):
        covey.train("ppo", [RELAY, "algo.pool.members=[run]"], out="pool")


@pytest.mark.slow
def test_a_network_of_one_agent_plays_in_turns_and_in_a_league():
    settings = ["env.id=kuhn", TALLY, "algo.pool.snapshots=uniform", "total_steps=4e3", *BRIEF]
    run = covey.train("iql", settings, out="run")
    assert run.status == "finished" and run.policy().network.body.custom.weights.turn.imag != 1

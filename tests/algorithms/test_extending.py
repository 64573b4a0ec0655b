"""Users' own algorithms: their settings, the hooks, whole runs, and `check_algorithm`."""

import ast
import importlib
import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import commands
import equinox as eqx
import jax
import numpy as np
import own_algorithms as own
import pytest
import toys
from own_algorithm import A2C
from paths import ROOT
from stopping import StopAt, contents
from toys import close, quickly, same, slow, start, trainer_for

import covey
from covey import InputError, Step, extend, load_experiment
from covey.config.loading import as_saved, commented_yaml
from covey.runs.folder import RunFolder

PARTICULAR = "py:own_algorithms:Particular"
BRIEF = {"eval": {"points": 2, "episodes": 4}, "log": {"points": 2}}


def test_own_settings_are_typed_printed_with_their_meanings_and_read_back():
    experiment = load_experiment(PARTICULAR, ["algo.needed=2e0", "algo.network.memory_width=8"])
    assert type(experiment.algo) is own.Particular.Config
    assert (experiment.algo.needed, experiment.algo.lr) == (2, 0.5)
    assert experiment.algo.network == extend.NetworkConfig(memory="lstm", memory_width=8)
    text = commented_yaml(experiment)
    assert "  # This takes two paragraphs.\n  style: shy" in text
    assert "  # The learning rate, at its highest.\n  lr: 0.5" in text
    Path("mine.yaml").write_text(text)
    assert load_experiment("mine.yaml") == as_saved(experiment) == experiment
    assert load_experiment(own.Particular, algo=experiment.algo) == experiment


def test_a_tuned_preset_can_be_given_to_a_subclass():
    algo = load_experiment("vdn/spread-fast", ["algo.name=PY:own_algorithms:MoreVDN"]).algo
    assert algo == load_experiment("vdn/spread-fast").algo.model_copy(update={"name": algo.name})
    assert algo.name == "py:own_algorithms:MoreVDN"


def test_classes_from_one_factory_are_told_apart():
    kinds = own.NeverTerminates, own.AlwaysTerminates, own.NeverTerminates
    experiments = [load_experiment(kind) for kind in kinds]
    assert tuple(type(covey.Trainer(each, toys.Ticker()).learner) for each in experiments) == kinds


def test_a_misspelt_hook_is_warned_about():
    class Misspelt(extend.PPO):
        def aux_loss(self, state, samples, outputs):
            return {}

    with pytest.warns(UserWarning, match="`aux_loss`, which covey never calls. Is it `aux_losses`"):
        load_experiment(Misspelt)


def test_a_config_whose_class_would_be_lost_is_refused():
    class Longer(extend.PPOConfig):
        @property
        def rollout_size(self):
            return 1

    with pytest.raises(ValueError, match=r"ppo does not take a .*Longer"):
        covey.Experiment(algo=Longer())
    with pytest.raises(InputError, match=r"ppo does not take a .*Longer"):
        load_experiment("ppo", algo=Longer())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("py:nowhere:algorithm", "algo.name: cannot import 'nowhere'"),
        ("py:own_algorithm:algoritm", "Did you mean 'algorithm'"),
        ("ppo algo.name=own_algorithm:A2C", "Did you mean 'py:own_algorithm:A2C'"),
        ("py:toys:Ticker", "should be a subclass of covey.extend.Algorithm"),
        ("py:own_algorithms:Unfinished", "must define policy, update"),
        (PARTICULAR, "algo.needed: this setting has no default"),
        (f"{PARTICULAR} algo.needed=1 algo.stile=bold", "Did you mean 'algo.style'"),
        (f"{PARTICULAR} algo.needed=1 algo.style=wild", "algo.style: should be 'bold' or 'shy'"),
        ("py:own_algorithms:HoldsAFunction", "aux/activation is a .*not an array.*extend.MLP"),
        ("py:own_algorithms:TeamBonus", r"intrinsic_reward must have the shape \[time, env, agent"),
        ("py:own_algorithms:BareLoss", "aux_losses' 'size' must .* masked_mean"),
        ("own_algorithm.py", "Did you mean 'py:own_algorithm:NAME'"),
        ("py:__main__:Gone", "defined in a script or notebook"),
        ("py:own_algorithms:WrongBase", "Config should subclass extend.PPOConfig"),
        ("py:own_algorithms:MisplacedWeights", "there is no 'netwrok'"),
        ("py:own_algorithms:NoMetrics", "`update` must return the next state, and a dict"),
        (
            "py:own_algorithms:ChangesAType",
            r"changes its state's returns/count from float32\[\] to int",
        ),
        ("py:own_algorithms:NoExtras", r"`act` must return a carry, actions of shape \(4, 1\)"),
        ("py:own_algorithms:ScalarLoss", "the loss must give one masked_mean"),
        ("py:own_algorithms:ForgesAReturn", "rename the metric 'train/return'"),
    ],
)
def test_a_mistake_is_named_before_anything_is_compiled_or_written(arguments, message, monkeypatch):
    monkeypatch.setattr(jax.stages.Traced, "lower", None)
    name, *overrides = arguments.split()
    with pytest.raises(InputError, match=message):
        covey.train(name, overrides, out="run", env=toys.Ticker(), algo={"network": toys.LINEAR})
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("algorithm", "target"), [(own.MorePPO, 101), slow(own.MoreIQL, 101), (own.MoreVDN, 201)]
)
def test_the_hooks_change_what_is_learned_and_no_return(algorithm, target):
    """Two agents share 1 at each step and get a bonus of 100 each. The next observation is 1."""
    settings = {"gamma": 0, "lr": 0.02, "lr_schedule": "constant", "network": toys.LINEAR}
    if algorithm is own.MorePPO:
        settings |= {"epochs": 1, "minibatches": 1}
    else:
        settings |= {
            "rescale_rewards": False,
            "updates": 1,
            "warmup_steps": 0,
            "replay": {"window": 2},
            "max_grad_norm": 1e6,
        }
    trainer = trainer_for(algorithm, toys.Ticker(1, agents=2), **settings)
    state, metrics = quickly(
        lambda state: jax.lax.scan(lambda s, _: trainer.update(s), state, length=300),
        start(trainer),
    )
    learned, last = (
        state.learner,
        {name: mean.value for name, mean in extend.take(metrics, -1).items()},
    )
    close(learned.value_scaler.mean if algorithm is own.MorePPO else last["target_mean"], target)
    close([last["train/return"], last["intrinsic_reward"]], [1, 100])
    close([learned.aux, last["rollouts"]], [300, 299])
    close([metrics["guess_loss"].value[0], metrics["level_loss"].value[0]], [1, 1])
    close([last["guess_loss"], learned.model.aux["level"]], [0, 1], 0.01)


class Signal:
    """Only the first of two agents sees the number. The team earns 1 if the second names it."""

    spec = toys.spec(agents=2, horizon=1)

    def reset(self, key):
        number = jax.random.randint(key, (), 0, 2)
        return number, Step(jax.numpy.array([[2.0 * number - 1], [0]]))

    def step(self, key, number, actions):
        return number, self.reset(key)[1]._replace(reward=actions[1] == number, terminated=True)

    def render(self, number):
        return np.full((4, 4, 3), number, np.uint8)


@pytest.mark.slow
def test_a_centralised_policy_with_two_optimisers_goes_all_the_way(monkeypatch):
    settings = {"env": "py:test_extending:Signal", "seeds": 2, "total_steps": 12_800, **BRIEF}
    covey.train(own.Central, out="run", monitor=StopAt(3000), **settings)
    run = covey.resume("run")
    assert contents(run.path) == contents(covey.train(own.Central, out="whole", **settings).path)
    assert run.experiment.shards == 2 and min(run.result["returns"]) > 0.9
    assert run.metrics()[-1]["baseline"] > 0.9 and "loss" not in run.metrics()[-1]
    assert "learner/optimisers/1/mu/value" in RunFolder("run").checkpoints.load_newest()
    assert run.evaluate()["returns"] == run.result["returns"]
    assert "data:image/gif" in covey.report(run)[0].read_text("utf-8")

    exported = jax.export.deserialize(bytearray(covey.export(run, greedy=True).read_bytes()))
    seen, legal = np.float32([[[-1], [0]], [[1], [0]]]), np.ones((2, 2, 2), bool)
    memory = np.zeros((2, 4), np.float32)
    close(exported.call(observation=seen, legal=legal, memory=memory)[0][:, 1], [0, 1])
    with pytest.raises(InputError, match="decentralised"):
        covey.crossplay(run)
    with pytest.raises(InputError, match="a Conductor cannot be a partner"):
        covey.train("ppo", env=settings["env"], algo={"pool": {"members": run}})
    with pytest.raises(InputError, match=r"init_from: .* must say where its `weights` are"):
        covey.train(own.Central, init_from=run, **settings)

    config = Path("whole/config.yaml")  # As if the class had since lost a setting.
    config.write_text(config.read_text().replace("  trust:", "  gone: 1\n  trust:"))
    with pytest.raises(InputError, match=r"algo\.gone: unknown setting"):
        covey.load_run("whole").policy()
    assert covey.load_run("whole").metrics() == run.metrics()
    monkeypatch.setitem(sys.modules, "own_algorithms", None)  # As on someone else's machine.
    assert covey.plot("run").exists() and covey.load_run("run").experiment.algo.trust == 1
    with pytest.raises(InputError, match="cannot import 'own_algorithms'"):
        covey.load_run("run").policy()


def test_the_examples_import_only_covey_and_extend_which_is_documented():
    for name in ("own_loss", "own_algorithm"):
        nodes = list(ast.walk(ast.parse((ROOT / f"examples/{name}.py").read_bytes())))
        modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        modules |= {node.name for node in nodes if isinstance(node, ast.alias)}
        assert {module for module in modules if module.startswith("covey")} == {"covey"}
    page = (ROOT / "docs/extend.md").read_text("utf-8")
    assert [name for name in extend.__all__ if f"`{name}" not in page] == []
    assert all(getattr(extend, name) is not None for name in extend.__all__)


def imports_of(folder):
    """Yield the module and the name of everything that a folder's files import from covey."""
    for path in (ROOT / "src/covey" / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("covey") for alias in node.names), path
            if isinstance(node, ast.ImportFrom) and node.module.startswith("covey"):
                for alias in node.names:
                    yield node.module, alias.name


def test_the_algorithms_use_only_each_other_and_the_names_that_extend_exports():
    exported = {name: getattr(extend, name) for name in extend.__all__}
    private = [
        f"{module}.{name}"
        for module, name in imports_of("algorithms")
        if not module.startswith("covey.algorithms")
        and exported.get(name) is not getattr(importlib.import_module(module), name)
    ]
    assert private == []


def test_the_algorithms_import_only_settings_from_multiagent():
    modules = {module for module, _ in imports_of("algorithms") if "multiagent" in module}
    assert modules == {"covey.multiagent.config"}


class Halved(eqx.Module):
    """A mixer that knows nothing of covey's `Mixer`."""

    scale: jax.Array

    def __call__(self, utilities, state):
        return self.scale * utilities.sum(-1, keepdims=True)


def test_a_plain_module_is_a_mixer_and_is_stored_as_it_was_made():
    class HalvedVDN(extend.VDN):
        def make_mixer(self, utilities, state_size, key):
            return Halved(jax.numpy.float32(0.5))

    settings = {"network": toys.LINEAR, "warmup_steps": 0, "replay": {"window": 2}}
    trainer = trainer_for(HalvedVDN, toys.Ticker(agents=2), **settings)
    state, metrics = toys.updated(trainer, start(trainer), 2)
    mixer = state.learner.model.mixer
    assert type(mixer) is Halved and mixer.scale != 0.5
    close(metrics["credit"], [0.5, 0.5])


def test_each_class_and_type_has_a_name_of_its_own():
    names = Counter(
        node.name if isinstance(node, ast.ClassDef) else getattr(node.targets[0], "id", "_")
        for path in ROOT.glob("src/**/*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef | ast.Assign)
    )
    assert [x for x, n in names.items() if n > 1 and x[0].isupper() and not x.isupper()] == []


@pytest.mark.slow
def test_check_algorithm_names_the_ability_that_fails_and_no_other():
    small = ["algo.network.memory=none", "total_steps=3e4"]
    with pytest.raises(InputError, match=r"(?s)fails 1 of 4 .*time_limit: 0% .*successor"):
        only = ["value", "discount", "time_limit", "masks"]
        extend.check_algorithm(own.AlwaysTerminates, small, only=only)
    with pytest.raises(InputError, match=r"no 'memroy'. Did you mean 'memory'"):
        extend.check_algorithm(A2C, only=["memroy"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistaken", "ability"),
    [
        ("NeverTerminates", "value"),
        ("FixedDiscount", "discount"),
        ("BootstrapsFromTheReset", "time_limit"),
        ("Forgets", "memory"),
        ("ExploresIllegally", "masks"),
        ("MixesUpAgents", "credit"),
        ("Selfish", "team"),
        ("DrawsWithNumPy", "resume"),
        ("KeepsToItsShard", "resume"),
    ],
)
def test_check_algorithm_finds_each_kind_of_mistake(mistaken, ability):
    with pytest.raises(InputError, match=f"fails 1 of 1 checks.\n  {ability}: "):
        extend.check_algorithm(getattr(own, mistaken), only=[ability])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("iql", []),
        ("vdn", ["team"]),
        ("qmix", ["team"]),
        ("transfqmix", ["team"]),
        ("pqn", []),
        ("pqn-vdn", ["team"]),
        ("ppo", ["continuous"]),
        ("mappo", ["team", "continuous"]),
        ("py:own_algorithm:algorithm", ["continuous"]),
        ("py:own_loss:algorithm", ["continuous"]),
    ],
)
def test_the_built_in_algorithms_and_the_examples_pass(name, more):
    assert list(extend.check_algorithm(name)) == [*extend.ABILITIES, *more]


@pytest.mark.slow
@pytest.mark.parametrize("example", ["own_algorithm", "own_loss"])
@pytest.mark.parametrize("env", ["spread", "pettingzoo:own_pettingzoo"])
def test_a_copied_example_works_with_every_command(example, env):
    for name in (example, "own_pettingzoo"):
        shutil.copy(ROOT / f"examples/{name}.py", ".")
    name, command = f"py:{example}:algorithm", commands.covey
    settings = [f"env.id={env}", "seeds=2", "shards=2", "eval.points=2", "eval.episodes=4"]
    assert "gae_lambda" in command("config", name)[0]
    command("train", name, *settings, "total_steps=8192", "--out", "run")
    result = json.loads(command("resume", "run", "total_steps=16384", "--json")[0])
    assert json.loads(command("eval", "run", "--json")[0])["returns"] == result["returns"]
    for arguments in (["video"], ["report"], ["export"], ["crossplay", "--episodes", "4"]):
        command(arguments[0], "run", *arguments[1:])
    assert "data:image/gif" in Path("report.html").read_text("utf-8")
    assert Path("run/episode.gif").exists() and Path("run/policy.jax").exists()
    if env == "spread":
        covey.train(covey.load_run("run").experiment, out="parts", monitor=StopAt(5000))
        whole = covey.train(covey.load_run("run").experiment, out="whole")
        assert contents(covey.resume("parts").path) == contents(whole.path)


@pytest.mark.slow
def test_curiosity_opens_the_lock_that_plain_ppo_does_not():
    settings = {"env": "py:combination_lock:make", "seeds": 3, "total_steps": 2e5, **BRIEF}
    curious = covey.train("py:own_loss:algorithm", **settings).result["returns"]
    assert np.median(curious) > 0.8  # About one seed in ten never opens it.
    assert max(covey.train("ppo", **settings).result["returns"]) < 0.1


@pytest.mark.slow
def test_a2c_learns_a_memory_task_untuned():
    run = covey.train(A2C, env="py:own_environment:make", seeds=3, total_steps=2e5, **BRIEF)
    assert min(run.result["returns"]) > 0.95


@pytest.mark.slow
def test_a_sweep_searches_an_algorithms_own_settings():
    fixed = ["total_steps=1024", "eval.points=1", "eval.episodes=2", "algo.curiosity=0,0.5"]
    trials = covey.sweep("py:own_loss:algorithm", fixed, out="sweep")["trials"]
    logged = {t["settings"]["algo.curiosity"]: covey.load_run(t["path"]).metrics() for t in trials}
    assert logged[0][-1]["intrinsic_reward"] == 0 < logged[0.5][-1]["intrinsic_reward"]


@pytest.mark.slow
def test_an_algorithm_inherits_another_runs_policy_and_resumes_without_it():
    settings = {"env": "py:toys:Recall", "total_steps": 2048, **BRIEF}
    teacher = covey.train("ppo", out="teacher", **settings).policy().network
    covey.train(own.Student, ["algo.teachers=teacher"], out="run", **settings)
    with pytest.raises(InputError, match=r"algo.teachers: those policies do not fit"):
        covey.train(own.Student, ["algo.teachers=teacher", "algo.network.layers=[4]"], **settings)
    shutil.rmtree("teacher")
    covey.resume("run", total_steps=4096)
    kept = RunFolder("run").checkpoints.load_newest()["learner/aux/body/dense/layers/0/weight"]
    same(kept[0, 0], teacher.body.dense.layers[0].weight)

"""Presets, files and overrides; and bad input, which must be refused before anything is made."""

import sys
from pathlib import Path

import jax
import pytest
import toys
from made_runs import STORED

import covey
from covey import InputError, load_experiment
from covey.config.loading import as_saved, commented_yaml, preset_names

CLEAN = "preset: vdn\ntotal_steps: 2000000\nalgo:\n  lr: 0.002\n  network:\n    memory: lstm\n"


def from_file(content):
    Path("settings.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_experiment("settings.yaml")


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_loads_and_its_printed_form_reads_back(name):
    experiment = load_experiment(name)
    assert experiment.algo.name == {"dqn": "iql", "sac": "isac"}.get(name, name.split("/")[0])
    text = commented_yaml(experiment)
    assert from_file(text) == experiment
    assert "# None" not in text


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.002", "2e-3").replace("2000000", "2e6"),
        CLEAN.replace("2000000", "2_000_000").replace("0.002", "'0.002'"),
        CLEAN.replace("2000000", "'2e6'"),
        CLEAN.replace("network:\n    memory", "network.memory"),
        CLEAN.replace("lstm", "LSTM").replace("vdn", "VDN"),
        "preset: vdn\ntotal_steps: 2e6\nalgo.lr: 2e-3\nalgo.network.memory: lstm\neval:\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(variant):
    assert from_file(variant) == from_file(CLEAN)


def test_overrides_keywords_and_objects_agree():
    expected = from_file(CLEAN)
    assert (
        load_experiment("VDN", ["total_steps=2e6", "algo.lr=2e-3", "algo.network.memory=lstm"])
        == expected
    )
    algo = {"lr": 2e-3, "network": {"memory": "lstm"}}
    assert load_experiment("vdn", total_steps=2e6, algo=algo) == expected
    assert (
        load_experiment(covey.Experiment(total_steps=2e6, algo=algo | {"name": "vdn"})) == expected
    )


def test_options_are_kept_for_the_same_environment_only_and_stay_text():
    base = load_experiment("vdn", ["env.options.agents=5", "env.options.note='${seed}'"])
    assert load_experiment(base, ["env.id=spread"]).env.options == {"agents": 5, "note": "${seed}"}
    assert load_experiment(base, ["env.id=smax:3m", "env.options.a=1"]).env.options == {"a": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("qmix/spred", "Did you mean 'qmix/spread'"),
        ("missing.yaml", "missing.yaml: no such file"),
        ("qmix algo.gama=0.9", "algo.gama: unknown setting. Did you mean 'algo.gamma'"),
        ("qmix gamma=0.9", "Did you mean 'algo.gamma'"),
        ("qmix algo.netwrk.memory=lstm", "Did you mean 'algo.network.memory'"),
        ("qmix env.agents=4", "Did you mean 'env.options.agents'"),
        ("ppo algo.epoch=3", "Did you mean 'algo.epochs'"),
        ("qmix algo.gamma=1.5", "algo.gamma: should be less than or equal to 1, not 1.5"),
        ("qmix algo.lr=nan", "algo.lr: should be a finite number"),
        ("qmix seeds=0", "seeds: should be greater than or equal to 1"),
        ("qmix seeds=true", "seeds: should be a number"),
        ("qmix total_steps=1.5", "total_steps: should be a valid integer"),
        ("qmix total_steps=1e18", "total_steps"),
        ("qmix algo=3", "algo: should be a group"),
        ("qmix seeds", "Write key=value"),
        ("qmix algo.network.layers=[64", "algo.network.layers: cannot read"),
        ("qmix algo.name=qmax", "Did you mean 'qmix'"),
        ("qmix algo.network.memory=rnn", "gru, lstm, mingru, transformer, none or py:"),
        ("qmix algo.network.memory=py:nowhere:make", "algo.network.memory: cannot import"),
        ("qmix algo.mixer.factory=sum", "algo.mixer.factory: 'sum' is not of the form"),
        ("qmix env.id=sprad", "Did you mean 'spread'"),
        ("qmix env.id=py:toys:Tiker", "Did you mean 'Ticker'"),
        ("qmix env.options.agent=4", "env.options.agent: unknown option. Did you mean 'agents'"),
        ("qmix env.options.agents=0", "env.options.agents: should be greater"),
        ("qmix eval.metric=ocupied", "Did you mean 'occupied'"),
        ("qmix/spread algo.name=ppo", "a setting of iql, vdn, qmix, .* only"),
        ("qmix algo.network.width=5", "Did you mean 'algo.network.memory_width'"),
        ("qmix algo.lr_schedule=exponential algo.lr_final=0", "algo.lr_final"),
        ("vdn algo.replay.kind=none algo.num_envs=128", "algo.updates.*Raise it to 8"),
        ("vdn algo.network.memory=py:toys:Ticker", "algo.network.memory.*module.initial"),
        ("vdn algo.network.encoder=py:toys:counter", r"must take \(layout, key\)"),
        ("vdn algo.mixer.factory=py:toys:counter", "algo.mixer.factory.*one number"),
        ("vdn env.id=py:toys:Ticker env.options.length=1000000000", "env.max_steps"),
        ("qmix shards=3", "shards: 3 does not divide algo.num_envs"),
        ("qmix algo.replay.capacity=10", "algo.replay.capacity"),
        (
            "qmix algo.replay.capacity=2e9 seeds=4",
            "TB of memory.*Lower algo.replay.capacity.*seeds",
        ),
        ("qmix algo.batch_size=1e8", "of memory.*Lower algo.batch_size"),
        ("ppo algo.num_envs=1e9", "of memory"),
        ("ppo algo.network.memory_width=1e6", "of memory.*memory_width"),
    ],
)
def test_bad_input_is_named_before_anything_is_compiled_or_written(arguments, message, monkeypatch):
    monkeypatch.setattr(jax.stages.Traced, "lower", None)
    preset, *overrides = arguments.split()
    with pytest.raises(InputError, match=message):
        covey.train(preset, overrides, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("algo:\n  lr: [1\nseeds: 2\n", "settings.yaml.*line 2"),
        ("algo:\n\tlr: 1\n", "settings.yaml.*line 2"),
        ("seeds: 2\nseeds: 3\n", "duplicate key"),
        ("- qmix\n", "key: value"),
        ("preset: settings.yaml\n", "back to itself"),
        ("# é\n".encode("cp1252"), "settings.yaml"),
    ],
)
def test_a_broken_file_is_named(content, message):
    with pytest.raises(InputError, match=message):
        from_file(content)


def test_options_given_as_overrides_reach_the_environment_that_a_keyword_names():
    typed = ["env.options.horizon=7"]
    assert load_experiment("vdn", typed, env={"id": "lever"}).env.options == {"horizon": 7}
    assert load_experiment("vdn", ["env.id=cee", *typed], env={"id": "lever"}).env.options == {}
    with pytest.raises(InputError, match=r"env\.options\.horizon: unknown option"):
        covey.train("vdn", typed, env=toys.Recall)


def test_options_beside_an_environment_that_is_already_made_are_refused():
    experiment = load_experiment("vdn", ["env.options.agents=5"])
    with pytest.raises(InputError, match=r"env\.options\.agents.*already made"):
        covey.Trainer(experiment, covey.make_env("spread"))


def test_a_file_may_be_named_from_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    Path("home").mkdir()
    Path("home/base.yaml").write_text(CLEAN)
    assert load_experiment("~/base.yaml") == from_file("preset: ~/base.yaml") == from_file(CLEAN)


def test_a_run_object_names_its_folder_and_one_tracker_needs_no_brackets():
    run = covey.load_run(STORED / "mappo")
    pool = {"pool": {"members": [run, {"run": run.path}]}}
    experiment = load_experiment("ppo", ["log.trackers=WandB"], init_from=run, algo=pool)
    folders = {experiment.init_from, *(member.run for member in experiment.algo.pool.members)}
    numbered = load_experiment("ppo", ["algo.pool.members=[0]"], log={"trackers": {"wandb"}})
    assert numbered.algo.pool.members[0].run == "0" and numbered.log == experiment.log
    assert {load_experiment("ppo", init_from=no).init_from for no in ("", [], False)} == {None}
    assert folders == {str(run.path)} and experiment.log.trackers == ("wandb",)


def test_options_survive_the_saved_config_or_are_refused():
    options = {"limit": float("inf"), "name": "1e3", "table": {1: 2}, "word": "no"}
    assert as_saved(load_experiment("vdn", env={"options": options})).env.options == options
    with pytest.raises(InputError, match=r"env\.options\.agents.*cannot be saved"):
        covey.train("vdn", env={"options": {"agents": object()}})


def test_a_run_that_ends_in_its_warm_up_is_warned_about():
    with pytest.warns(UserWarning, match="Nothing will be learned"), pytest.raises(InputError):
        covey.train("vdn", total_steps=1000, algo={"batch_size": 1e8})


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "covey.envs.suites.jumanji", raising=False)
    monkeypatch.setitem(sys.modules, "jumanji", None)
    for name in [name for name in sys.modules if name.startswith("jumanji.")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(InputError, match=r"pip install '\.\[jumanji\]'"):
        covey.train("iql/lbf")


def test_the_size_reported_for_replay_is_its_true_size():
    """5000 episodes × 120 steps × 10 agents × 100 floats are 2.4 GB a seed."""

    class Wide(toys.Ticker):
        def __init__(self):
            self.spec = toys.spec(agents=10, observation=100, horizon=120)

        def reset(self, key):
            return (), covey.Step(jax.numpy.zeros((10, 100)))

        def step(self, key, state, actions):
            return self.reset(key)

    replay = {"kind": "episodes", "capacity": 5000 * 120}
    with pytest.raises(InputError, match=r"capacity, which takes 2\.5 TB for the 1000 seeds"):
        covey.train("vdn", env=Wide(), seeds=1000, algo={"replay": replay})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# padding\n" * 30_000, "over 200,000 bytes"),
        ("seed: " + "[" * 50_000, "(nested over 32 deep|maximum nesting depth)"),
        ("seed: " + "[" * 40, "nested over 32 deep"),
        ("- &0 [1]\n" + "".join(f"- &{i + 1} [*{i}, *{i}]\n" for i in range(60)), "expan"),
        ("seed: &loop [*loop]", "ecursi"),
    ],
    ids=["size", "nesting", "less nesting", "alias bomb", "cycle"],
)
def test_a_file_too_large_to_be_settings_is_refused(tmp_path, text, message):
    (tmp_path / "huge.yaml").write_text(text)
    with pytest.raises(InputError, match=f"huge.yaml.*{message}"):
        load_experiment("huge.yaml")

"""Settings are read as they were typed, survive being printed, and know when they apply."""

import threading
import warnings
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import covey
from covey import InputError, load_experiment
from covey.cli import app
from covey.config.loading import as_saved, commented_yaml, look_up, preset_names
from covey.core.settings import dotted
from covey.learning.base import Clock

NAMES = sorted({name for algo in ("qmix", "ppo") for name, _ in dotted(load_experiment(algo))})
TRICKY = "010 1e-3 2024.10 no null ~ 🚀 ${a ??? a:b # - << = 1:30 0x1f .inf 2026-12-27 !!int &a *a"
ANY_TEXT = st.text(st.characters(codec="utf-8"), max_size=12) | st.sampled_from(TRICKY.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | ANY_TEXT,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT | st.integers(), inner, max_size=3)
    ),
    max_leaves=6,
)
PIECES = [
    *TRICKY.split(),
    *"[]{},:'\"|>%@`?\\\t\n\0 .",
    "\n  ",
    "seed",
    "algo",
    "env",
    "preset",
    "!!set",
    "!!binary",
    "1e999",
    "9" * 5000,
    "py:",
    "\udcff",
]
SOUP = st.lists(st.sampled_from(PIECES + NAMES[::7]), max_size=7).map("".join)


def from_file(text):
    Path("mine.yaml").write_bytes(text.encode(errors="surrogateescape"))
    return load_experiment("mine.yaml")


@pytest.mark.parametrize(
    ("name", "typed", "expected"),
    [
        ("seed", "010", 10),
        ("total_steps", "0100000", 100_000),
        *(("init_from", folder, folder) for folder in ("1e-3", "001", "2024.10", "no", "1:30")),
        ("algo.network.layers", "[010, 1e1]", (10, 10)),
        (
            "env.options",
            "{a: 010, b: '010', c: 1:30, d: Off, e: {3: .5}}",
            {"a": 10, "b": "010", "c": "1:30", "d": False, "e": {3: 0.5}},
        ),
    ],
)
def test_a_value_is_read_by_its_settings_type(name, typed, expected):
    for experiment in (load_experiment("vdn", [f"{name}={typed}"]), from_file(f"{name}: {typed}")):
        assert look_up(as_saved(experiment).model_dump(), name) == expected


def test_tabs_between_values_and_options_in_other_containers_are_read():
    assert from_file("preset:\tppo\nseeds: 2\t# two\n").seeds == 2
    options = {"a": OrderedDict(b=1), "c": covey.Vector(3), "d": Clock(1, 2)}
    saved = as_saved(load_experiment("vdn", env={"options": options})).env.options
    assert saved == {"a": {"b": 1}, "c": {"size": 3, "dtype": "float32"}, "d": [1, 2]}


def test_an_override_needs_no_quotes_to_keep_its_text():
    assert load_experiment("vdn", ["init_from=runs/try #2: b"]).init_from == "runs/try #2: b"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*has no effect")
@settings(max_examples=60)
@given(
    st.sampled_from(preset_names()),
    st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=8),
    VALUES,
    ANY_TEXT,
)
@example("vdn", {}, {"path": Path("a b/c"), "limit": float("inf")}, "🚀\x85\u2028")
def test_every_setting_survives_covey_config_and_back(preset, changes, option, text):
    experiment = load_experiment(preset, env={"options": {"x": option}})
    for name, value in [*changes.items(), ("log.project", text), ("init_from", text)]:
        with suppress(InputError):
            experiment = load_experiment(experiment, **{name: value})
    assert from_file(commented_yaml(experiment)) == experiment == as_saved(experiment)


@pytest.mark.filterwarnings("ignore:.*has no effect")
@settings(max_examples=400)
@given(
    st.sampled_from(["vdn", "ppo"]), st.sampled_from([*NAMES, "env", "algo", "preset"]) | SOUP, SOUP
)
def test_no_text_ends_in_a_traceback(preset, name, text):
    readers = [
        lambda: load_experiment(preset, [f"{name}={text}"]),
        lambda: load_experiment(text),
        lambda: from_file(f"preset: {preset}\n{name}: {text}"),
        lambda: from_file(text),
    ]
    for read in readers:
        with suppress(InputError):
            assert as_saved(experiment := read()).seeds == experiment.seeds


@pytest.mark.parametrize(
    ("arguments", "need"),
    [
        *(
            (f"vdn algo.target_network=false algo.{x}", "target_network=true")
            for x in ("target_tau=.5", "target_period=5", "double_q=true")
        ),
        ("vdn algo.replay.kind=episodes algo.replay.window=5", "kind=windows"),
        ("vdn algo.mixer.width=5", "mixer of qmix"),
        ("qmix algo.mixer.through_memory=true", "mixer of transfqmix"),
        ("ppo algo.lr_warmup=0.1", "cosine"),
        ("ppo algo.pool.beta=1", "algo.pool.members"),
        ("ppo algo.optimiser=py:optax:adam algo.adam_eps=1", "built-in"),
        ("ppo algo.network.memory=none algo.network.memory_width=3", "a memory"),
        ("ppo env.host.workers=2", "PettingZoo"),
    ],
)
def test_a_setting_that_has_no_effect_brings_a_warning_and_is_not_swept(arguments, need):
    preset, *others, unused = arguments.split()
    name, value = unused.split("=")
    with pytest.warns(UserWarning, match=f"^{name} has no effect: it needs .*{need}"):
        load_experiment(preset, [*others, unused])
    with pytest.raises(InputError, match=f"{name}: searching it would tune nothing"):
        covey.sweep(preset, [*others, f"{unused},{value}"], out="sweep")
    assert not Path("sweep").exists()


def test_only_what_the_user_chose_is_warned_about():
    with warnings.catch_warnings(action="error"):
        for preset in preset_names():
            load_experiment(as_saved(load_experiment(preset)), total_steps=5)
        for preset in ("vdn", "transfqmix/spread"):
            from_file(commented_yaml(load_experiment(preset)))
        load_experiment("qmix/spread", ["algo.name=vdn"])
    with pytest.warns(UserWarning, match="algo.mixer.width has no effect"):
        from_file("preset: vdn\nalgo.mixer.width: 5")
    with pytest.warns(UserWarning, match="algo.mixer.width has no effect"):
        load_experiment("vdn", algo={"mixer": {"width": 5}})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train vdn --total-steps 1000", "Write total_steps=1000"),
        ("config vdn --algo.lr=1", "Write algo.lr=1"),
        ("config vdn env=spread", "as in env.id=spread"),
        ("config vdn algo.network.layers=64,64", "in brackets, as in [64,64]"),
        ("config tab.yaml", "Indent with spaces, not tabs"),
        ("config empty.yaml", "empty.yaml holds no settings"),
        ("config drqn", "Did you mean 'iql'"),
        ("config ippo", "Did you mean 'ppo'"),
        ("config vdn algo.network.memory_layers=1e6", "less than or equal to 100"),
        ("config vdn env.episodes_per_trial=1e6", "less than or equal to 1000"),
        pytest.param(f"config vdn {'a.' * 400}a=1", "not nested over 32 deep", id="deep key"),
        pytest.param(f"train vdn --out {'a' * 300}", "File name too long", id="long out"),
        pytest.param(
            f"plot {'a' * 300} --out {'a' * 300}.png", "File name too long", id="long file"
        ),
        pytest.param(f"eval {'a' * 300}", "File name too long", id="long run"),
        (
            "train vdn env.options.agents=1e6",
            "env.options.agents: should be less than or equal to 1000",
        ),
        (
            "train vdn env.id=lbforaging:Foraging-8x8-2p-2f-coop-v3",
            "'gym:lbforaging:Foraging-8x8-2p",
        ),
    ],
)
def test_a_error_names_the_fix(arguments, message, monkeypatch):
    monkeypatch.setattr("covey.cli.process.prepare", lambda **_: None)
    monkeypatch.setattr("covey.cli.process.catch_interrupts", threading.Event)
    Path("tab.yaml").write_text("algo:\n\tlr: 1\n")
    Path("empty.yaml").write_text("# Nothing yet.\n")
    result = CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert result.exit_code == 2 and message in result.output


def test_a_closed_folder_is_named(monkeypatch):
    stat = Path.stat

    def closed(path, **options):  # No permission would hold root.
        if "theirs" in path.parts[:-1]:
            raise PermissionError(13, "Permission denied", str(path))
        return stat(path, **options)

    monkeypatch.setattr(Path, "stat", closed)
    for use in (
        covey.load_run,
        lambda out: covey.train("vdn", out=out),
        lambda out: covey.plot("run", f"{out}.png"),
    ):
        with pytest.raises(InputError, match=r"theirs/run.*Permission denied"):
            use("theirs/run")

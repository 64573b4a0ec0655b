"""Which options vary when a stored run is played again, as in an evaluation or a video."""

from collections.abc import Sequence

from covey.config.experiment import Experiment
from covey.config.loading import nest, parse_overrides
from covey.core.errors import InputError
from covey.core.settings import JsonDict, flatten, overlay, with_values


def after_curriculum(experiment: Experiment, overrides: Sequence[str]) -> list[str]:
    """Return overrides that first remove the curriculum, so that its options can be randomised."""
    return [*(f"env.curriculum.{name}=null" for name in experiment.env.curriculum), *overrides]


def for_replay(experiment: Experiment, overrides: Sequence[str], settings: JsonDict) -> Experiment:
    """Return the experiment with no curriculum, and only the randomised options that are asked for.

    `overrides` and `settings` are the user's changes, which `experiment` already has. Naming an
    option under `env.randomise` asks for it to be drawn, and under `env.options` to be fixed.
    """
    changes = flatten(overlay(parse_overrides(overrides), nest(settings)))

    def named_under(section: str) -> set[str]:
        given = [name for name, value in changes.items() if value is not None]
        return {name.split(".")[2] for name in given if name.startswith(f"env.{section}.")}

    for name in named_under("curriculum"):
        raise InputError(
            f"env.curriculum.{name}: only training has a curriculum. Set env.options.{name}."
        )
    env = experiment.env
    drawn = named_under("randomise")
    if env.evaluate_randomised:
        drawn |= env.randomise.keys() - named_under("options")
    replayed = {
        "env.randomise": {name: env.randomise[name] for name in drawn},
        "env.curriculum": {},
        "env.evaluate_randomised": bool(drawn),
    }
    return with_values(experiment, replayed)

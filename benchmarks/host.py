"""Time covey's collection from worker processes against environments stepped bare.

    python benchmarks/host.py [--seconds S] [--turns N] [PRESET] [KEY=VALUE ...]

Every side uses two processes, and they take turns so that a drift in the machine's speed hits all.
Collection is acting, stepping and gathering rollouts, without learning. The bare sides play at
random, with no exchange between processes:

    single       the environment that covey's workers hold, once in each process
    all          as many environments as covey steps, one after another
    unwrapped    Atari only: PettingZoo's game without its wrappers, once in each, frames skipped
    pettingzoo   Atari only: the game's own `parallel_env`, once in each, with frames skipped

For an `ale:` task, the one bare side is ale-py's `AtariVectorEnv` with two threads.
"""

import argparse
import importlib
import multiprocessing
import pickle
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import covey
from covey.devices.mesh import DeviceMesh
from covey.envs.python.making import build
from covey.rollouts.keys import TRAINING, EpisodeKey
from covey.training.programs import Programs
from covey.training.sharding import shards_for

PROCESSES = 2


def rate(work: Callable[[], int], seconds: float) -> float:
    """Return the steps per second. `work` takes some steps, and returns how many."""
    steps = 0
    began = time.perf_counter()
    while (taken := time.perf_counter() - began) < seconds:
        steps += work()
    return steps / taken


def random_play(envs: list[Any], frames: int = 1) -> Callable[[], int]:
    env = envs[0]
    turns = cycle(envs)
    plans = cycle([{a: env.action_space(a).sample() for a in env.agents} for _ in range(1009)])

    def step() -> int:
        env = next(turns)
        actions = next(plans)
        for _ in range(frames):
            _, _, terminated, truncated, _ = env.step(actions)
            if all(terminated[agent] or truncated[agent] for agent in terminated):
                if hasattr(env, "reset_again"):
                    env.reset_again(1)
                else:
                    env.reset(seed=None)
                break
        return 1

    return step


def serve_bare(recipe: bytes, num_envs: int, pipe: Connection) -> None:
    """Send the names of the sides, then the rate of each side that is asked for."""
    factory, options = pickle.loads(recipe)
    envs = [build(factory, options) for _ in range(num_envs)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    sides = {"single": random_play(envs[:1]), "all": random_play(envs)}
    if options.get("obs_type") == "ram":
        module = importlib.import_module(f"pettingzoo.atari.{factory.args[0]}")
        roms = Path(envs[0].game.rom_path).parent
        games = [module.parallel_env(obs_type="ram", auto_rom_install_path=roms) for _ in range(2)]
        for side, game in (("unwrapped", games[0].unwrapped), ("pettingzoo", games[1])):
            game.reset()
            sides[side] = random_play([game], options["frame_skip"])
    pipe.send(list(sides))
    for side, seconds in iter(pipe.recv, None):
        pipe.send(rate(sides[side], seconds))


def bare_consoles(experiment: covey.Experiment) -> Callable[[], int]:
    """Return a step of ale-py's vector form, with its usual preprocessing and random actions."""
    from ale_py.vector_env import AtariVectorEnv

    from covey.envs.python import ale

    rom, options = ale.parse(experiment.env.id.partition(":")[2], experiment.env.options)
    count = experiment.seeds * experiment.algo.num_envs
    envs = AtariVectorEnv(
        rom, count, num_threads=PROCESSES, repeat_action_probability=options["sticky"]
    )
    envs.reset(seed=0)
    plans = cycle([envs.action_space.sample() for _ in range(1009)])
    return lambda: len(envs.step(next(plans))[0])


@contextmanager
def bare_sides(trainer: covey.Trainer) -> Iterator[dict[str, Callable[[float], float]]]:
    """Yield each side's function from a number of seconds to its steps per second, by name."""
    experiment = trainer.experiment
    if experiment.env.id.startswith("ale:"):
        yield {"vector": partial(rate, bare_consoles(experiment))}
        return
    context = multiprocessing.get_context("spawn")
    pipes, child_pipes = zip(*(context.Pipe() for _ in range(PROCESSES)), strict=True)
    num_envs = experiment.seeds * experiment.algo.num_envs // PROCESSES
    for pipe in child_pipes:
        arguments = (trainer.task.env.recipe, num_envs, pipe)
        context.Process(target=serve_bare, args=arguments, daemon=True).start()

    def total_rate(side: str, seconds: float) -> float:
        return sum(ask(pipes, (side, seconds)))

    names = [pipe.recv() for pipe in pipes][-1]
    yield {side: partial(total_rate, side) for side in names}
    ask(pipes, None)


def ask(pipes: tuple[Connection, ...], question: Any) -> list[Any]:
    for pipe in pipes:
        pipe.send(question)
    return [pipe.recv() for pipe in pipes] if question else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=["qmix/entombed"])
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()

    covey.use_all_cores()
    preset, *overrides = args.settings
    experiment = covey.load_experiment(preset, [*overrides, f"env.host.workers={PROCESSES}"])
    trainer = covey.Trainer(experiment)
    mesh = DeviceMesh(experiment.seeds, shards_for(trainer))
    trainer = trainer.with_shards(mesh.shard_axes())
    state = Programs(trainer, mesh).init()
    start = partial(EpisodeKey, experiment.seed, TRAINING, 0)

    def collect() -> int:
        trainer.collector.play_ahead(state, experiment.total_rollouts, start)
        return experiment.seeds * experiment.algo.rollout_size

    with closing(trainer.collector), bare_sides(trainer) as sides:
        collect()
        sides["covey"] = partial(rate, collect)
        turns = [
            {side: timed(args.seconds) for side, timed in sides.items()} for _ in range(args.turns)
        ]
    for side in turns[0]:
        speed = statistics.median(turn[side] for turn in turns)
        shares = sorted(turn["covey"] / turn[side] for turn in turns)
        print(
            f"{side:12}{speed:7.0f} steps/s   covey has {statistics.median(shares):.0%} of that "
            f"({shares[0]:.0%} to {shares[-1]:.0%})"
        )


if __name__ == "__main__":
    main()

"""Time covey's collection from worker processes against the same environments stepped bare.

    python benchmarks/host.py [--seconds S] [--turns N] [PRESET] [KEY=VALUE ...]

Both sides use two processes, and take turns so that a drift in the machine's speed hits both.
"Bare" is random play in the environment that the workers hold, with no exchange between processes.
Collection is acting, stepping and gathering rollouts. Learning is left out.
"""

import argparse
import multiprocessing
import pickle
import statistics
import time
from contextlib import closing
from multiprocessing.connection import Connection

import covey
from covey.envs.host.sources import build
from covey.training.devices import Layout, choose_shards
from covey.training.host import HostPrograms

PROCESSES = 2


def play_bare(recipe: bytes, pipe: Connection) -> None:
    """For each number of seconds received, play that long and send back the steps per second."""
    env = build(*pickle.loads(recipe))
    plans = [{a: env.action_space(a).sample() for a in env.possible_agents} for _ in range(1009)]
    env.reset(seed=0)
    pipe.send(None)
    while seconds := pipe.recv():
        steps, began = 0, time.perf_counter()
        while (taken := time.perf_counter() - began) < seconds:
            _, _, terminated, truncated, _ = env.step(plans[steps % len(plans)])
            if all(terminated[agent] or truncated[agent] for agent in terminated):
                getattr(env, "reset_again", env.reset)(seed=steps)
            steps += 1
        pipe.send(steps / taken)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=["qmix/entombed"])
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()

    covey.use_all_cores()
    preset, *overrides = args.settings
    experiment = covey.load_experiment(preset, [*overrides, f"env.host.workers={PROCESSES}"])
    layout = Layout(experiment.seeds, choose_shards(experiment))
    programs = HostPrograms(covey.Trainer(experiment, shards=layout.shard_axes()), layout)
    programs.compile()
    context = multiprocessing.get_context("spawn")
    pipes, theirs = zip(*(context.Pipe() for _ in range(PROCESSES)), strict=True)
    for pipe in theirs:
        context.Process(
            target=play_bare, args=(programs.task.env.recipe, pipe), daemon=True
        ).start()

    with closing(programs):
        state, rates = programs.init(), []
        programs.collect(state, experiment.total_rollouts)
        for pipe in pipes:
            pipe.recv()
        for _ in range(args.turns):
            for pipe in pipes:
                pipe.send(args.seconds)
            bare = sum(pipe.recv() for pipe in pipes)
            steps, began = 0, time.perf_counter()
            while (taken := time.perf_counter() - began) < args.seconds:
                steps += programs.collect(state, experiment.total_rollouts)[0].size
            rates.append((bare, steps / taken, steps / taken / bare))
            print("bare {:.0f}/s, covey {:.0f}/s: {:.0%}".format(*rates[-1]), flush=True)
    for pipe in pipes:
        pipe.send(0)
    medians = map(statistics.median, zip(*rates, strict=True))
    print("Medians: bare {:.0f}/s, covey {:.0f}/s: {:.0%}".format(*medians))


if __name__ == "__main__":
    main()

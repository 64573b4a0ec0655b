"""The three stages of noisy zero-shot coordination on a small CEE, and their cross-play.

    python benchmarks/cee_study.py [FOLDER] [--preset PRESET] [--seeds N] [--steps N]

It prints the table of docs/coordination.md. Run again, it goes on from the runs in FOLDER.
"""

import argparse
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import covey
from covey.envs.games.cee import safe_plan_return

DELAYS = (1, 2, 4)


class Study:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.roots = options, count()

    def run(self, name: str, delay: int, length: int = 1, **pool: Any) -> covey.Run:
        """Train, or finish, a run that shares no seed with any other."""
        options, seed = self.options, next(self.roots)
        if (out := options.folder / f"{name}-{delay}").joinpath("config.yaml").exists():
            run = covey.load_run(out)
            run = run if run.result else covey.resume(out)
        else:
            run = covey.train(
                options.preset,
                out=out,
                env={"options": {"delay": delay}},
                algo={"pool": pool, "kl_limit": None} if pool else {},
                seed=seed,
                seeds=options.seeds,
                total_steps=length * options.steps,
            )
        print(f"{out}: {run.result['return']:.0f} with itself", file=sys.stderr)
        return run


def with_interval(score: dict[str, Any]) -> str:
    mean, interval = score["cross_play"], score["cross_play_interval"]
    return f"{mean:.0f}" + (f" ± {interval[1] - mean:.0f}" if interval else "")


def table(agents: dict[str, covey.Run], held_out: dict[int, covey.Run]) -> Iterator[list[str]]:
    """The agents sit in seat 0 with delay 1, and meet partners who trained at each delay."""
    env = held_out[1].experiment.env
    columns = [
        covey.crossplay(
            list(agents.values()), partners=partners, env={"options": {"delay": [1, delay]}}
        )["runs"]
        for delay, partners in held_out.items()
    ]
    for name, *scores in zip(agents, *columns, strict=True):
        yield [name, *map(with_interval, scores)]
    plans = (covey.make_env(env.id, env.options | {"delay": [1, delay]}) for delay in held_out)
    yield ["Both go to the safe cell", *(f"{safe_plan_return(plan):.0f}" for plan in plans)]
    own = (f"{run.result['return']:.0f}" for run in held_out.values())
    yield ["The partners with themselves, both at that delay", *own]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("runs/cee-study"))
    parser.add_argument("--preset", default="ppo/cee-small")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--steps", type=float, default=3e6, help="stage 3 takes twice as many")
    study = Study(parser.parse_args())
    covey.use_all_cores()

    selfplay = {delay: study.run("selfplay", delay) for delay in DELAYS}
    nzsc = {delay: study.run("nzsc", delay, members=selfplay[delay].path) for delay in DELAYS}
    meta = study.run("meta", 1, 2, members=[run.path for run in nzsc.values()], seat=0)
    held_out = {delay: study.run("held-out", delay) for delay in DELAYS}

    header = ["Agent, with delay 1", *(f"Partner's delay {delay}" for delay in DELAYS)]
    rows = list(table({"Self-play": selfplay[1], "NZSC": nzsc[1], "Meta-NZSC": meta}, held_out))
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()

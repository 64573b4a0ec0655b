"""Check that a change leaves results as they were, to the bit, on this machine's CPU.

    python benchmarks/identical.py OTHER_SRC [--keep DIR] [CASE ...]

OTHER_SRC is the `src` folder of another checkout, with its kernels built. Each side trains every
case briefly, resumes it, and scores it. Their logs, scores and policies must be the same bytes.
With --keep, the other side's runs stay in DIR and are used again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BRIEF = "total_steps=4096 eval.points=2 eval.episodes=4 log.points=4 algo.network.memory_width=16"
Q = "algo.warmup_steps=256 algo.target_period=5"
LEVER = "env.id=lever env.options.horizon=3"
CASES = {
    "iql": f"iql {Q} algo.replay.kind=episodes algo.network.shared=false",
    "vdn": f"vdn {Q} seeds=3 algo.optimiser=radam algo.replay.kind=none algo.target_network=false",
    "qmix": f"qmix {Q} algo.replay.burn_in=2 algo.lr_schedule=cosine",
    "transfqmix": f"transfqmix {Q} algo.batch_size=4 algo.optimiser=adam algo.lr=1e-3",
    "ppo": "ppo algo.kl_limit=1e-3 env.episodes_per_trial=2 algo.network.previous_reward=true",
    "mappo": "mappo algo.network.memory=lstm",
    "population": f"ppo {LEVER} seeds=2 algo.population_entropy=0.1",
    "pool": f"mappo {LEVER} seed=1 algo.pool.members=population algo.pool.latest_self=true",
    "pettingzoo": "mappo env.id=pettingzoo:own_pettingzoo seeds=3 shards=2",
    "pettingzoo-q": f"qmix {Q} env.id=pettingzoo:mpe2.simple_spread_v4",
    "continuous": "ppo env.id=gym:Pendulum-v1 env.max_steps=20",
    "fine-tuned": f"qmix {Q} init_from=qmix",
    "league": "ppo env.id=kuhn seeds=2 algo.pool.snapshots=prioritised algo.pool.every=1024",
    "groups": "ppo env.id=kuhn seeds=2 groups.a.seats=0 groups.b.seats=1 groups.b.algo.name=iql",
    "frozen": "ppo env.id=kuhn seed=1 groups.a.seats=0 groups.b.seats=1 groups.b.play=groups:1",
    "qplex": f"qplex {Q}",
    "happo": "happo",
    "mat": "mat",
    "masac": "masac env.id=spread-continuous algo.warmup_steps=3072",
}


def train(names: list[str]) -> None:
    import covey

    covey.use_all_cores()
    for name in names:
        if Path(name, "scores.json").exists():
            continue
        preset, *overrides = CASES[name].split()
        covey.train(preset, [*BRIEF.split(), *overrides], out=name)
        run = covey.resume(name, total_steps=6144)
        scores = {key: run.result[key] for key in ("returns", "metrics_by_seed")}
        scores["best"] = {key: run.result["absolute"][key] for key in (*scores, "steps")}
        if run.experiment.seeds > 1:
            scores["crossplay"] = covey.crossplay(name, episodes=6)["matrix"]
        Path(name, "scores.json").write_text(json.dumps(scores))


def results(source: Path, folder: Path, names: list[str]) -> dict[str, list[bytes]]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = os.pathsep.join(map(str, (source, ROOT / "examples", ROOT / "benchmarks")))
    command = [sys.executable, "-c", f"import identical; identical.train({names})"]
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, check=True)
    kinds = ("metrics.jsonl", "scores.json", "policies/*/*")
    return {
        name: [file.read_bytes() for kind in kinds for file in sorted((folder / name).glob(kind))]
        for name in names
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--keep", type=Path)
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        theirs = results(args.other.resolve(), args.keep or Path(scratch, "other"), args.cases)
        ours = results(ROOT / "src", Path(scratch, "this"), args.cases)
    for name in args.cases:
        print(f"{name:14}{'identical' if ours[name] == theirs[name] else 'DIFFERENT'}")
    sys.exit(ours != theirs)


if __name__ == "__main__":
    main()

"""A small paper: four memories of equal size, on three tasks and on delays they never trained on.

    python examples/paper_on_memory.py OUT

It takes a few minutes, and goes on where it was stopped. OUT gets the report with its tables and
figures, and delays.pdf.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import covey

MEMORIES = ("gru", "lstm", "mingru", "lru")
PARAMETERS = 12_000
DELAYS = (8, 16, 32, 64)
"""The first is the delay in training."""
SYMBOLS = 4


class Recall:
    """The agent sees a marked symbol, and must name it after `delay` blank steps. Guessing pays ¼.

    An observation is a symbol or a blank, whether that is marked, and whether to answer now.
    """

    def __init__(self, delay: int = DELAYS[0]):
        self.delay = delay
        self.spec = covey.EnvSpec(
            agents=1,
            observation=covey.Vector(SYMBOLS + 2),
            actions=covey.Discrete(SYMBOLS),
            horizon=delay + 1,
            team_reward="shared",
        )

    def later_symbol(self, key):
        """Return what is shown after the first step, and whether it is marked. -1 is a blank."""
        return -1, False

    def reset(self, key):
        symbol = jax.random.randint(key, (), 0, SYMBOLS)
        return (symbol, jnp.int32(0)), covey.Step(self.observe(symbol, True, 0))

    def step(self, key, state, actions):
        answer, time = state
        asked = time == self.delay
        reward = asked & (actions[0] == answer)
        symbol, marked = self.later_symbol(key)
        observation = self.observe(symbol, marked, time + 1)
        state = (jnp.where(marked, symbol, answer), time + 1)
        return state, covey.Step(observation, reward=reward, terminated=asked)

    def observe(self, symbol, marked, time):
        flags = jnp.array([marked, time == self.delay], float)
        return jnp.concatenate([jax.nn.one_hot(symbol, SYMBOLS), flags])[None]


class Distraction(Recall):
    """Unmarked symbols fill the delay."""

    def later_symbol(self, key):
        return jax.random.randint(key, (), 0, SYMBOLS), False


class Latest(Recall):
    """Two of the later symbols are marked too, on average, and the last of those is the answer."""

    def later_symbol(self, key):
        symbol_key, mark_key = jax.random.split(key)
        symbol = jax.random.randint(symbol_key, (), 0, SYMBOLS)
        return symbol, jax.random.bernoulli(mark_key, 2 / self.delay)


TASKS = {name: f"py:paper_on_memory:{name}" for name in ("Recall", "Distraction", "Latest")}


def at_equal_size(memory):
    """Return the settings of this memory, at the width that comes nearest to `PARAMETERS`."""

    def settings(width):
        return {"algo.network.memory": memory, "algo.network.memory_width": width}

    def size(width):
        experiment = covey.load_experiment("ppo", env={"id": TASKS["Recall"]}, **settings(width))
        trainer = covey.Trainer(experiment)
        policy = jax.eval_shape(lambda: trainer.policy(trainer.init(jax.random.key(0))))
        return sum(weight.size for weight in jax.tree.leaves(policy))

    # The size is a quadratic in the width, so three widths give all the others.
    tried = (8, 16, 24)
    quadratic = np.polynomial.Polynomial.fit(tried, [size(width) for width in tried], 2)
    width = min(range(1, 256), key=lambda width: abs(quadratic(width) - PARAMETERS))
    return {"preset": "ppo"} | settings(width)


def main(out, total_steps=150_000):
    methods = {memory: at_equal_size(memory) for memory in MEMORIES}
    study = covey.study(
        methods, tasks=TASKS, out=out, seeds=3, total_steps=total_steps, progress=print
    )

    figure = Figure((10, 3.2), layout="constrained")
    panels = dict(zip(TASKS, figure.subplots(1, len(TASKS), sharey=True), strict=True))
    print(f"\n{'Task':14}{'Memory':8}{'Parameters':>11}", *(f"{f'Delay {d}':>10}" for d in DELAYS))
    for entry in study["runs"]:
        run = covey.load_run(entry["path"])
        rows = run.evaluate_grid({"env.options.delay": DELAYS}, episodes=256)["rows"]
        scores = np.array([row["returns"] for row in rows])  # [delay, seed]
        label = f"{entry['task']:14}{entry['method']:8}{run.result['parameters']:11,}"
        print(label, *(f"{mean:10.2f}" for mean in scores.mean(1)))
        axes = panels[entry["task"]]
        (line,) = axes.plot(DELAYS, scores.mean(1), "o-", label=entry["method"])
        axes.fill_between(DELAYS, scores.min(1), scores.max(1), color=line.get_color(), alpha=0.15)

    for task, axes in panels.items():
        axes.axhline(1 / SYMBOLS, color="0.4", linestyle="--", label="guessing")
        axes.set(title=task, xscale="log", xlabel=f"delay (trained on {DELAYS[0]})")
        axes.set_xticks(DELAYS, map(str, DELAYS))
        axes.minorticks_off()
    panels["Recall"].set_ylabel("share of right answers\n(mean and range of seeds)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(Path(out, "delays.pdf"))
    print(f"\nSee {study['report']} and {Path(out, 'delays.pdf')}")


if __name__ == "__main__":
    covey.use_all_cores()
    main(sys.argv[1])

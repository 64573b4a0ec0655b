"""Read a hidden cue from an agent's memory with a linear probe (Alain and Bengio 2016).

cd examples && python probe.py    # trains in runs/probe, and draws probe.png

In own_environment.py, each agent is shown a door once, and must open it some steps later. Here it
sees noise while it waits, so no two episodes are alike, and a memory must learn to keep the cue.
"""

import warnings
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from own_environment import Doors

import covey

DOORS = 4
DELAY = 12
EPISODES = 1000
AGENT = 0


class Noisy(covey.Wrapper):
    """After the first step, noise takes the place of the hint."""

    def step(self, key, state, actions):
        state, step = self.env.step(key, state, actions)
        noise = 0.5 * jax.random.normal(key, (2, DOORS))
        return state, step._replace(observation=step.observation.at[:, :DOORS].set(noise))


def train_and_record(out, total_steps):
    env = Noisy(Doors(DOORS, DELAY))
    if Path(out).exists():
        run = covey.load_run(out)
    else:
        run = covey.train("ppo", env=env, total_steps=total_steps, out=out)
    arrays = run.record(episodes=EPISODES, env=env)
    assert arrays["valid"].all()  # These episodes have one length. Others need this mask.
    return arrays


def probe(features, cue):
    """Fit a ridge classifier on half of the episodes. Return its scores for the other half.

    The split is by episode, so the probe is never tested on an episode that it was fitted to.
    """
    inputs = np.column_stack([features, np.ones(len(features))])
    fitted, held_out = np.split(inputs, 2)
    targets = np.eye(DOORS)[cue[: len(fitted)]]
    ridge = 1e-2 * np.eye(inputs.shape[1])
    return held_out @ np.linalg.solve(fitted.T @ fitted + ridge, fitted.T @ targets)


def accuracy_by_step(arrays, name):
    """Fit a probe at each step of an array [episode, time, agent, unit]. Return its accuracies."""
    cue = arrays["state/hints"][:, 0, AGENT]
    _, held_out_cue = np.split(cue, 2)
    steps = arrays[name][:, :, AGENT].swapaxes(0, 1)
    return [(probe(step, cue).argmax(1) == held_out_cue).mean() for step in steps]


def draw(accuracies, last_memory, cue, out="probe.png"):
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for name, accuracy in accuracies.items():
        left.plot(accuracy, marker="o", label=name)
    left.axhline(1 / DOORS, color="0.4", linestyle="--", linewidth=1, label="chance")
    left.set(title="Reading the cue", xlabel="step", ylabel="held-out accuracy", ylim=(0, 1.05))
    left.legend(frameon=False, loc="lower left", ncols=2, fontsize="small")

    centred = last_memory - last_memory.mean(0)
    _, _, directions = np.linalg.svd(centred, full_matrices=False)
    points = centred @ directions[:2].T
    for door in range(DOORS):
        right.scatter(*points[cue == door].T, s=8, color=f"C{door + 3}", label=f"door {door}")
    right.set(title="The trained memory at the choice", xlabel="component 1", ylabel="component 2")
    right.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(out, dpi=120)


def main():
    trained = train_and_record("runs/probe/trained", total_steps=500_000)
    with warnings.catch_warnings(action="ignore"):  # covey would warn that it has not learned.
        untrained = train_and_record("runs/probe/untrained", total_steps=1)
    accuracies = {
        "trained memory": accuracy_by_step(trained, "memory"),
        "untrained memory": accuracy_by_step(untrained, "memory"),
        "observation": accuracy_by_step(trained, "observation"),
    }
    draw(accuracies, trained["memory"][:, -1, AGENT], trained["state/hints"][:, 0, AGENT])
    print(f"The trained policy's return is {trained['team_reward'].sum(1).mean():.2f}.")
    for name, accuracy in accuracies.items():
        print(f"At the choice, a probe reads {accuracy[-1]:.0%} of the cues from the {name}.")
    return accuracies


if __name__ == "__main__":
    main()

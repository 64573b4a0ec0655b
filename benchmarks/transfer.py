"""A TransfQMix run from Spread, played with other team sizes: the table of docs/transformers.md.

python benchmarks/transfer.py RUN
"""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp

import covey
from covey.config.tasks import make_task
from covey.rollouts.compiled import play_episodes

EPISODES = 1280
PUBLISHED = {3: 0.98, 4: 0.88, 5: 0.80, 6: 0.75}


def scores(run: covey.Run, agents: int) -> list[str]:
    """Return and occupancy of the trained policy, of standing still and of random play."""
    task = make_task(run.experiment.env.model_copy(update={"options": {"agents": agents}}))
    keys = jax.random.split(jax.random.key(0), EPISODES)
    trained = run.policy(spec=task.spec).network
    # With all scores 0, the best action is the first, which is to stay, and a sample is uniform.
    blank = eqx.tree_at(
        lambda network: network.body.heads,
        trained,
        jax.tree.map(jnp.zeros_like, trained.body.heads),
    )
    cells = []
    for network, sampled in ((trained, False), (blank, False), (blank, True)):
        played = eqx.filter_jit(play_episodes)(
            task, covey.Policy(network, sampled), keys, greedy=False
        )
        cells.append(f"{played['return'].mean():.1f}, {played['occupied'].mean():.2f}")
    return [cell.replace("-", "−") for cell in cells]


if __name__ == "__main__":
    print("| Agents | TransfQMix | Standing still | Random | Published |\n|---|---|---|---|---|")
    for agents, published in PUBLISHED.items():
        cells = " | ".join(scores(covey.load_run(sys.argv[1]), agents))
        print(f"| {agents} | {cells} | {published:.2f} |", flush=True)

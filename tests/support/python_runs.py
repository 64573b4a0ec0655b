"""Settings for tiny runs on Python environments."""

NETWORK = {"layers": [8], "memory_width": 8, "previous_action": True}
TINY = {
    "total_steps": 160,
    "shards": 2,
    "algo": {"num_envs": 4, "rollout_steps": 4, "minibatches": 1, "epochs": 1, "network": NETWORK},
    "eval": {"points": 2, "episodes": 2},
    "log": {"points": 10},
}

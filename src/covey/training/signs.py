"""Signs in a rollout that an environment is not what covey takes it for."""

import warnings

import jax.numpy as jnp

from covey.core.rollout import Rollout
from covey.core.spec import EnvSpec
from covey.maths.averages import Metrics, masked_mean

_WARNINGS = {
    "sign/unequal": "The team's reward is 'shared', but the agents' rewards differ, and only the "
    "first agent's is counted. Set env.team_reward=sum to count them all.",
    "sign/paid_dead": "Agents are paid rewards of their own while they are not alive. Those that "
    "come after a rollout's end are not credited to their last moves. If all share one reward, set "
    "env.team_reward=shared; or keep such agents alive, with one legal action.",
}


def signs(spec: EnvSpec, rollout: Rollout, team: bool) -> Metrics:
    """`team` says that the algorithm learns from the team's reward."""
    reward, alive = rollout.outcome.reward, rollout.timestep.alive
    if spec.team_reward == "shared":
        differ = ~jnp.isclose(reward, rollout.outcome.team_reward[..., None], equal_nan=True)
        return {"sign/unequal": masked_mean(differ, alive)}
    paid = jnp.abs(reward) > 0
    return {} if team and spec.team_reward else {"sign/paid_dead": masked_mean(paid, ~alive)}


def without_signs(metrics: Metrics) -> Metrics:
    """The metrics to log, once any sign among them has been warned of."""
    for name in _WARNINGS.keys() & metrics.keys():
        if metrics[name].total.any():
            warnings.warn(_WARNINGS[name], stacklevel=1)
    return {name: mean for name, mean in metrics.items() if name not in _WARNINGS}

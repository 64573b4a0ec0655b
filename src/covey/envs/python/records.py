"""The NumPy record in which a copy reports a reset or a step, and the memory that shares it."""

from typing import IO, Any

import numpy as np

from covey.core.spec import Continuous, EnvSpec

READY = b"The covey worker is ready.\n"
"""A worker's answers follow this line. Python or an import may have printed something first."""


def observation_fields(spec: EnvSpec) -> dict[str, str]:
    """The field of each named part. An observation with no parts is the field "observation"."""
    names = spec.observation if isinstance(spec.observation, dict) else ()
    return {name: f"observation/{name}" for name in names}


def record_type(spec: EnvSpec, metrics: int = 0) -> np.dtype:
    """A timestep, and the actions and outcome that led to it."""
    team, actions, observation = (spec.agents,), spec.actions, spec.observation
    per_agent: dict[str, Any] = {"observation": observation}
    if isinstance(observation, dict):
        per_agent = {field: observation[name] for name, field in observation_fields(spec).items()}
    per_agent["action"] = actions
    fields: list[Any] = [(name, kind.dtype, team + kind.shape) for name, kind in per_agent.items()]
    fields += [("reward", "float32", team), ("team_reward", "float32"), ("alive", bool, team)]
    fields += [(flag, bool) for flag in ("first", "terminated", "truncated")]
    fields += [("cut", bool, team)] * spec.cuts_agents + [("waiting", bool, team)] * spec.turns
    fields += [("metrics", "float32", (metrics,))] * bool(metrics)
    if spec.state is not None:
        fields.append(("state", "float32", spec.state.shape))
    if not isinstance(actions, Continuous):
        fields.append(("legal", bool, (*team, *actions.shape, actions.choices)))
    return np.dtype(fields)


def shared_records(file: IO[bytes], kind: np.dtype, copies: int) -> np.ndarray:
    """Two records for each copy, as bytes: its last step, then the start of its newest episode."""
    shape = (2, copies, kind.itemsize)
    return np.asarray(np.memmap(file, np.uint8, "r+", shape=shape))

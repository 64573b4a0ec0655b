"""The shapes that an environment really returns. Those that suites declare can be wrong."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from covey.core.step import Step


def first_step(reset: Callable[[PRNGKeyArray], tuple[Any, Step]]) -> Any:
    """The `Step` of a reset, with each array's shape and dtype in its place. Nothing is run."""
    return jax.eval_shape(lambda: reset(jax.random.key(0))[1])

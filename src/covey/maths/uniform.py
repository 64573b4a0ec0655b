"""Random play's choice of action."""

from jaxtyping import Array, Bool, Float, Shaped

from covey.core.spec import Actions, Continuous
from covey.maths.choice import sample


def uniform_action(
    actions: Actions, legal: Bool[Array, "*batch choice"] | None, noise: Float[Array, "*batch"]
) -> Shaped[Array, "*batch"]:
    """Turn noise in [0, 1) into any legal choice, or any point of a range, with equal chances."""
    if isinstance(actions, Continuous):
        return actions.stretch(2 * noise - 1)
    assert legal is not None
    return sample(1.0 * legal, noise)

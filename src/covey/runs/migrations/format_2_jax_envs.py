"""How formats 1 and 2 read environments written in JAX."""

from covey.core.settings import JsonDict


def upgrade_settings(tree: JsonDict, record: JsonDict) -> JsonDict:
    """Set what makes the run's environment behave as it did in training."""
    return tree

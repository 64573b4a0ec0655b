"""The games of noisy zero-shot coordination (Anwar et al. 2024): lever, CEE and SyncSight.

In each, two agents share a reward, and each sees its own noisy version of the payoffs.
"""

from functools import partial

from covey.core.lazy import submodule

__getattr__ = partial(submodule, __name__)

"""The games of noisy zero-shot coordination (Anwar et al. 2024): lever, CEE and SyncSight.

In each, two agents share a reward, and each sees its own noisy version of the payoffs.
Kuhn poker, a small competitive game, is here too.
"""

from typing import TYPE_CHECKING

import lazy_loader

if not TYPE_CHECKING:  # This imports each game when it is first used.
    __getattr__, __dir__, _ = lazy_loader.attach(
        __name__, submodules=["cee", "kuhn", "lever", "syncsight"]
    )

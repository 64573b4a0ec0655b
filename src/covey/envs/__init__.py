"""Environments: the protocol, the built-in tasks, and adapters for other libraries.

Start with `protocol.py`, which says what an environment must provide, and `task.py`, which adds
the time limit. `registry.py` builds the environment that `env.id` names. `suites/` adapts other
JAX libraries, and `python/` adapts Gymnasium and PettingZoo.
"""

from typing import TYPE_CHECKING

import lazy_loader

if not TYPE_CHECKING:  # This makes `covey.envs.games` work after a bare `import covey`.
    __getattr__, __dir__, _ = lazy_loader.attach(__name__, submodules=["games"])

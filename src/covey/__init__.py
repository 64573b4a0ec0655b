"""Train agents that have memory, alone or as a team.

`__init__.pyi` lists the public names. Each is imported when it is first used, so that
`covey --help` and worker processes do not wait for JAX.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)

# The stub lists `envs` only so that `covey.envs.games.cee` works after a bare `import covey`.
__all__ = [name for name in _names if name != "envs"]

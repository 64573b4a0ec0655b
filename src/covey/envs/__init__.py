"""The environment protocol, the built-in tasks and adapters for other suites."""

from functools import partial

from covey.core.lazy import submodule

__getattr__ = partial(submodule, __name__)

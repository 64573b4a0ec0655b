"""Training a run. Begin with `trainer.py` (one step), and then `loop.py` (the whole run).

Nothing in this package names an algorithm or a kind of environment.
"""

"""Adapters for other packages' JAX environments.

`jaxmarl`, `smax`, `jumanji` and `xland` each offer `make(name, options)` and `names()`. Importing
one imports its package and starts the JAX backend, so none is imported here.
"""

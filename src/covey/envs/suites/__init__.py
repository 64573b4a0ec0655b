"""Adapters for other libraries' JAX environments.

Each prefix of `env.id` has a module of the same name, with `make(name, options)` and `names()`.
Importing one imports its library and starts the JAX backend, so none is imported here.

A module named `*_any` adapts any object that has a library's methods, and does not import that
library. `interfaces.py` chooses the adapter for an object that the user passes.
"""

"""Stored runs: the files of a run folder, and loading settings and policies from them."""

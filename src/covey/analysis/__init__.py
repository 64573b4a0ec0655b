"""Comparing finished runs: statistics, plots, reports, tables and cross-play."""

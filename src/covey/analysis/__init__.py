"""Comparing finished runs: statistics, plots, reports, tables and cross-play.

The modules, in the order in which a report uses them:

- `loading` finds the run folders.
- `naming` and `provenance` name each run's task and method, by what sets the run apart.
- `seeds` reads each seed's log, and sorts the seeds by task and method.
- `metrics` chooses the score by which the seeds are compared.
- `statistics` computes means and intervals, and `tables` makes the final scores into rows.
- `plot` makes learning curves, which `chart` draws.
- `report` puts it all together. `page` writes its HTML, and `table_files` its other formats.

`dataframe` gives the logs to pandas. `crossplay` plays the policies of different runs together.
"""

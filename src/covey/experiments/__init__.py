"""Training many runs from one queue, as a study or as a sweep.

- `queue` lets any number of processes share the runs in one folder, and resume them.
- `reuse` decides whether a stored run is the run that is requested.
- `study` trains every method on every task, and `study_plan` lists and names those runs.
- `sweep` searches for the best settings. `search` checks what is searched, `trials` asks Optuna
  for each run, and `storage` keeps Optuna's state.
- `summary` prints the result of a study or a sweep.
"""

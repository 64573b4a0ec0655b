"""The checks that users ask for: `covey check` and `check_algorithm`."""

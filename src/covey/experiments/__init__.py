"""Training many runs from one queue, as a study or as a sweep."""

"""The learners, and what they keep: replay and optimiser."""

"""The records, errors and setting types that every other package shares."""

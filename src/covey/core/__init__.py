"""Shared records, errors and kinds of setting."""

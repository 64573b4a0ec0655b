"""Scoring policies over whole episodes, alone and against opponents."""

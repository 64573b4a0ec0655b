"""Train agents that have memory, alone or as a team."""

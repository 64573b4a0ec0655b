"""Playing an environment: rollouts to learn from, and whole episodes to score or render."""

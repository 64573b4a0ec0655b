"""Cross-play: how policies that were trained apart do together, or against each other.

- `crossplay` loads the policies, and sets up the game for each point of the grid.
- `payoffs` plays every pair of policies.
- `relations` finds the pairs that share some of their training, which no score counts.
- `teams` scores a cooperative game, and `tournament` rates the players of a competitive game.
- `summary` and `heatmap` show the result, as text and as a picture.
"""

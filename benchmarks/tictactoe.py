"""Perfect tic-tac-toe, as an opponent: `covey eval RUN --against py:tictactoe:perfect`."""

from functools import cache

import numpy as np

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
Board = tuple[int, ...]
"""1 for the mover's marks, −1 for the other's."""


@cache
def worth(board: Board, move: int) -> int:
    """Return the value of a move to the mover, with best play from then on."""
    after = tuple(-1 if cell == move else -mark for cell, mark in enumerate(board))
    if any(all(after[cell] == -1 for cell in line) for line in LINES):
        return 1
    return -max((worth(after, reply) for reply in range(9) if not after[reply]), default=0)


def perfect(observation: np.ndarray, legal: np.ndarray, noise: float) -> int:
    """Return one of the best moves, chosen uniformly at random."""
    board = tuple(int(mine - theirs) for mine, theirs in observation.reshape(9, 2).astype(int))
    values = {move: worth(board, move) for move in np.flatnonzero(legal).tolist()}
    best = [move for move, value in values.items() if value == max(values.values())]
    return best[int(noise * len(best))]

"""Scores a scripted player on covey's XLand rulesets, to show how much a memory can gain there.

    python benchmarks/xland_scripted.py ppo/xland-meta ppo/xland-search

The player sees the whole room, and keeps a list of the goals that fit all that has happened in the
trial. It takes the shortest path that would reach any of them. Once only one goal is left, no
policy can do better. The scores come from the real environment, on its held-out rulesets.
"""

import argparse
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from xminigrid.core.constants import Colors, Tiles

import covey

FORWARD, TURN_RIGHT, TURN_LEFT, PICK_UP, PUT_DOWN = range(5)
DIRECTIONS = ((-1, 0), (0, 1), (1, 0), (0, -1))
STAR = (Tiles.STAR, Colors.YELLOW)
KINDS = {"toy": ("hold", "approach", "hold its star"), "search": ("hold",)}

Cell = tuple[int, int]
Tile = tuple[int, int]


class Room(NamedTuple):
    """All that the player sees. The room has walls only around its edge."""

    size: tuple[int, int]
    cell: Cell
    direction: int
    pocket: Tile | None
    objects: frozenset[tuple[Cell, Tile]]


class Goal(NamedTuple):
    kind: str
    target: Tile


def read_room(state: Any) -> Room:
    grid, agent = jax.device_get((state.world.grid, state.world.agent))
    cells = np.argwhere(~np.isin(grid[..., 0], (Tiles.FLOOR, Tiles.WALL))).tolist()
    objects = frozenset(((y, x), tuple(grid[y, x].tolist())) for y, x in cells)
    pocket = None if agent.pocket[0] == Tiles.EMPTY else tuple(agent.pocket.tolist())
    cell = tuple(agent.position.tolist())
    return Room(grid.shape[:2], cell, int(agent.direction), pocket, objects)


def predict(room: Room, goal: Goal, action: int) -> tuple[Room, bool]:
    """Return the room after an action, and whether the episode is won, if this is the goal."""
    if action in (TURN_RIGHT, TURN_LEFT):
        turn = 1 if action == TURN_RIGHT else -1
        return room._replace(direction=(room.direction + turn) % 4), False
    objects = dict(room.objects)
    down, right = DIRECTIONS[room.direction]
    ahead = (room.cell[0] + down, room.cell[1] + right)
    is_inside = 0 < ahead[0] < room.size[0] - 1 and 0 < ahead[1] < room.size[1] - 1
    is_free = is_inside and ahead not in objects
    won = False
    if action == FORWARD:
        y, x = ahead if is_free else room.cell
        room = room._replace(cell=(y, x))
        for cell, tile in room.objects:
            if tile == goal.target and abs(cell[0] - y) + abs(cell[1] - x) == 1:
                won = goal.kind == "approach"
                if goal.kind == "hold its star":
                    objects[cell] = STAR
    elif action == PICK_UP:
        if room.pocket is None and ahead in objects:
            room = room._replace(pocket=objects.pop(ahead))
        won = room.pocket == STAR or (goal.kind == "hold" and room.pocket == goal.target)
    elif room.pocket is not None and is_free:
        objects[ahead] = room.pocket
        room = room._replace(pocket=None)
    return room._replace(objects=frozenset(objects.items())), won


def shortest_path(room: Room, goals: list[Goal]) -> list[int]:
    """Return the fewest actions that would reach one of the goals, by breadth-first search."""
    queue: deque[tuple[Room, Goal, list[int]]] = deque((room, goal, []) for goal in goals)
    seen = set()
    while True:
        room, goal, path = queue.popleft()
        for action in range(5):
            after, won = predict(room, goal, action)
            if won:
                return [*path, action]
            if (after, goal) not in seen:
                seen.add((after, goal))
                queue.append((after, goal, [*path, action]))


def play_episode(step: Callable[..., Any], state: Any, goals: list[Goal]) -> tuple[float, list]:
    """Return the episode's return, and the goals that are still possible after it."""
    room = read_room(state)
    while True:
        for action in shortest_path(room, goals):
            state, outcome = step(state, np.array([action]))
            before, room = room, read_room(state)
            seen = (room, bool(outcome.terminated))
            fitting = [goal for goal in goals if predict(before, goal, action) == seen]
            if outcome.terminated or outcome.truncated:
                return outcome.reward.item(), fitting
            if fitting != goals:
                goals = fitting
                break


def score(preset: str, trials: int) -> np.ndarray:
    """Return the return of each episode in each trial of a preset's task."""
    config = covey.load_experiment(preset).env
    env = covey.make_env(config.id, config.options).for_evaluation()
    reset = jax.jit(lambda seed: env.reset(jax.random.key(seed))[0])
    restart = jax.jit(lambda seed, state: env.restart(jax.random.key(seed), state)[0])
    step = jax.jit(lambda state, action: env.step(jax.random.key(0), state, action))
    seeds = np.arange(trials * config.episodes_per_trial).reshape(trials, -1)
    returns = np.zeros(seeds.shape)
    for trial in range(trials):
        state = reset(seeds[trial, 0])
        tiles = [tile for _, tile in sorted(read_room(state).objects)]
        goals = [Goal(kind, tile) for tile in tiles for kind in KINDS[config.options["benchmark"]]]
        for episode, seed in enumerate(seeds[trial]):
            if episode > 0:
                state = restart(seed, state)
            returns[trial, episode], goals = play_episode(step, state, goals)
    return returns


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--trials", type=int, default=1000)
    options = parser.parse_args()
    for preset in options.presets:
        returns = score(preset, options.trials)
        margins = 1.96 * returns.std(0) / np.sqrt(options.trials)
        cells = [f"{x:.3f} ± {y:.3f}" for x, y in zip(returns.mean(0), margins, strict=True)]
        print(f"{preset}: {', '.join(cells)}")


if __name__ == "__main__":
    main()

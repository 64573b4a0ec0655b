"""PettingZoo's Atari games, with the usual preprocessing (Machado et al. 2018)."""

import ctypes
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
import pettingzoo
from jaxtyping import Float, UInt8
from multi_agent_ale_py.ale_python_interface import ale_lib

from covey.core.errors import InputError, suggest
from covey.core.settings import Fraction, Word
from covey.core.spec import Bytes, Screen
from covey.envs.options import Options, Size, Steps, match
from covey.envs.python.known import atari_game
from covey.envs.python.making import make_registered
from covey.envs.python.spaces import shrink

SIZE = 84
FRAMES = 4
RAM = 128
PLAYERS = 4
STICKY = 0.25
HIT_BONUS = 200
"""What Space Invaders pays a player when the other is hit. No target is worth more than 100."""


class AtariOptions(Options):
    obs_type: Annotated[Literal["ram", "pixels"], Word] = "ram"
    frame_skip: Size = 4
    sticky: Fraction | None = None
    max_cycles: Steps = 100_000
    full_action_space: bool = False
    hit_bonus: bool = True


def parse(name: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The game's name, and its options checked. Those that covey does not know are the game's."""
    games = [name[6:] for name in pettingzoo.parallel_registry if name.startswith("atari/")]
    game = match(name.replace("-", "_"), [game.replace("-", "_") for game in games], "env.id")
    ours = {key: value for key, value in options.items() if key in AtariOptions.model_fields}
    without = () if game.startswith("space_invaders") else ("hit_bonus",)
    return game, dict(options) | dict(AtariOptions.parse(ours, without=without))


class Atari(pettingzoo.ParallelEnv):
    """A parallel environment. Its global state is the RAM, whatever the players observe."""

    def __init__(
        self, game: str, /, obs_type: str, frame_skip: int, sticky: float | None, **options: Any
    ) -> None:
        self.hit_bonus = options.pop("hit_bonus", True)
        try:
            # The wrappers turn the game turn-based and back, at almost the emulator's own cost.
            self.game = make_registered(f"atari/{game}", obs_type="ram", **options).unwrapped
        except TypeError as error:
            if not (unknown := re.search("unexpected keyword argument '(.+?)'", str(error))):
                raise
            hint = suggest(unknown[1], AtariOptions.model_fields)
            raise InputError(f"env.options.{unknown[1]}: unknown option. {hint}") from error
        self.possible_agents, self.action_space = self.game.possible_agents, self.game.action_space
        self.metadata = self.game.metadata
        self.render_mode = self.game.render_mode
        self.close, self._drawn = self.game.close, list[Any]()
        self._seats = {agent: seat for seat, agent in enumerate(self.possible_agents)}
        self._buttons = self.game.action_mapping.tolist()
        self._held, self._paid, self._lives = ((ctypes.c_int * PLAYERS)() for _ in range(3))
        self.pixels, self.frame_skip = obs_type == "pixels", frame_skip
        self.sticky = STICKY if sticky is None else sticky
        self._sticky_given = sticky is not None
        self._releases_buttons = True
        sides = atari_game(self.game)
        self.declared: dict[str, Any] = {
            "horizon": -(-options["max_cycles"] // frame_skip),
            "team_reward": None if sides.opposed else "sum",
            "groups": sides.groups(self.possible_agents),
            "observation": Screen(SIZE, SIZE, FRAMES) if self.pixels else Bytes(RAM),
        }

    def play_as_in_format_2(self) -> None:
        """Keep to the rules by which runs of formats 1 and 2 were trained."""
        if not (self.pixels or self._sticky_given):
            self.sticky = 0
        self._releases_buttons = False
        self.declared["groups"] = None

    @property
    def agents(self) -> list[str]:
        return self.game.agents

    def observation_space(self, agent: str) -> gymnasium.Space:
        return gymnasium.spaces.Box(
            0, 255, (SIZE, SIZE, FRAMES) if self.pixels else (RAM,), np.uint8
        )

    def state(self) -> Float[np.ndarray, " byte"]:
        return self._ram / np.float32(255)

    def reset(self, seed: int, options: Any = None) -> tuple[dict, dict]:  # type: ignore[override]
        self.game.reset(seed=seed % (2**31 - 1) + 1)  # To the emulator, 0 means the time of day.
        return self.reset_again(seed)

    def reset_again(self, seed: int) -> tuple[dict, dict]:
        """Press the reset switch. Seeding the console itself takes as long as 200 steps."""
        self.game.reset()
        self._random, self._held[:] = np.random.default_rng(seed), self._buttons[:1] * PLAYERS
        self._stack = np.zeros((SIZE, SIZE, FRAMES), np.uint8)
        return self._observe([]), {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, int]) -> tuple[dict, ...]:
        """The game's own `step` adds half to a frame's cost, so this goes to the emulator."""
        game, console, earlier, seats = self.game, self.game.ale.obj, [], self._seats
        rewards, agents = dict.fromkeys(game.agents, 0), game.agents
        for frame in range(self.frame_skip):
            for agent, action in actions.items() if self.sticky or not frame else ():
                if not self.sticky or self._random.random() >= self.sticky:
                    self._held[seats[agent]] = self._buttons[action]
            if self._releases_buttons and len(game.agents) < len(seats):
                for agent in seats.keys() - game.agents:
                    self._held[seats[agent]] = self._buttons[0]
            if frame == self.frame_skip - 1:
                earlier = [game.ale.getScreenGrayscale()] if self.pixels else []
                self._drawn = [game.render()] if game.render_mode else []
            ale_lib.actMulti(console, self._held, self._paid)  # Once the game is over, it is idle.
            ale_lib.lives(console, self._lives)
            for agent in game.agents:
                paid = self._paid[seats[agent]]
                rewards[agent] += paid if self.hit_bonus else paid % HIT_BONUS
            game.agents = [agent for agent in game.agents if self._lives[seats[agent]] >= 0]
            game.frame += 1
            if not game.agents or game.frame >= game.max_cycles:
                break
        if game.ale.game_over():
            game.agents = []
        terminations = {agent: agent not in game.agents for agent in agents}
        truncations = dict.fromkeys(agents, game.frame >= game.max_cycles)
        return self._observe(earlier), rewards, terminations, truncations, {x: {} for x in agents}

    def render(self) -> UInt8[np.ndarray, "height width 3"]:
        return np.max([*self._drawn, self.game.render()], axis=0)

    def _observe(self, earlier: list[UInt8[np.ndarray, "height width 1"]]) -> dict[str, Any]:
        ale_lib.getRAM(self.game.ale.obj, ram := (ctypes.c_uint8 * RAM)())
        self._ram = np.frombuffer(memoryview(ram), np.uint8)
        if not self.pixels:
            return dict.fromkeys(self.possible_agents, self._ram)
        # Many games draw some objects only on every other frame.
        screen = np.max([*earlier, self.game.ale.getScreenGrayscale()], axis=0)
        self._stack = np.concatenate([self._stack[..., 1:], shrink(screen, SIZE)], axis=-1)
        return dict.fromkeys(self.possible_agents, self._stack)

"""`ale:GAME`: Atari games for one player, with the usual preprocessing (Machado et al. 2018)."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from ale_py import roms
from ale_py.registration import rom_id_to_name
from ale_py.vector_env import AtariVectorEnv
from jaxtyping import Bool, Int, UInt8

from covey.core.settings import CountOrZero, Fraction
from covey.core.spec import Screen
from covey.envs.options import Options, Size, Steps, match
from covey.envs.python.protocol import VectorStep

SCREEN = Screen(84, 84, 4)
_FOR_TWO_PLAYERS_ONLY = ("combat", "joust", "maze_craze", "warlords")

Stacks = UInt8[np.ndarray, "env 84 84 4"]


class AleOptions(Options):
    frame_skip: Size = 4
    sticky: Fraction = 0.25
    max_cycles: Steps = 108_000
    full_action_space: bool = False
    noops: CountOrZero = 30
    fire_on_reset: bool = True
    clip_rewards: bool = True


def parse(name: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the name of the game's ROM, and its options with their defaults filled in."""
    games = {
        rom_id_to_name(rom): rom
        for rom in roms.get_all_rom_ids()
        if rom not in _FOR_TWO_PLAYERS_ONLY
    }
    return games[match(name, games, "env.id")], dict(AleOptions.parse(options))


class AleGames:
    """Several consoles, which ale-py steps on its own threads. This is a `VectorForm`."""

    def __init__(self, rom: str, options: Mapping[str, Any], count: int, threads: int) -> None:
        settings = AleOptions(**options)
        self.clips_rewards = settings.clip_rewards
        # ale-py's defaults differ from those of its v5 tasks, so every rule is given here.
        self.consoles = AtariVectorEnv(
            rom,
            count,
            num_threads=threads,
            frameskip=settings.frame_skip,
            repeat_action_probability=settings.sticky,
            max_num_frames_per_episode=settings.max_cycles,
            full_action_space=settings.full_action_space,
            noop_max=settings.noops,
            use_fire_reset=settings.fire_on_reset,
            img_height=SCREEN.height,
            img_width=SCREEN.width,
            grayscale=True,
            maxpool=True,
            stack_num=1,
            episodic_life=False,
            reward_clipping=False,
        )
        # A pixel's four frames are the bytes of one integer, so a shift drops the oldest.
        self._pixels = np.zeros((count, SCREEN.height, SCREEN.width), "<u4")
        self._stacks = self._pixels[..., None].view(np.uint8)

    def reset(self, seeds: Int[np.ndarray, " env"]) -> Stacks:
        frames: np.ndarray
        frames, _ = self.consoles.reset(seed=seeds.astype(np.int64))
        return self._begin(slice(None), frames)

    def reset_ended(self, ended: Bool[np.ndarray, " env"]) -> Stacks:
        frames: np.ndarray
        frames, _ = self.consoles.reset(options={"reset_mask": ended})
        return self._begin(ended, frames)

    def step(self, actions: Int[np.ndarray, " env"]) -> VectorStep:
        frames, score, terminated, truncated, _ = self.consoles.step(actions)
        self._pixels >>= 8
        self._pixels |= np.left_shift(frames[:, 0], 24, dtype=np.uint32)
        reward = score.clip(-1, 1) if self.clips_rewards else score
        return VectorStep(self._stacks, reward, score, terminated, truncated)

    def _begin(self, which: Any, frames: UInt8[np.ndarray, "env 1 84 84"]) -> Stacks:
        self._pixels[which] = np.left_shift(frames[which, 0], 24, dtype=np.uint32)
        return self._stacks[which]


class AleGame(gymnasium.Env):
    """One console, for evaluation and for wrappers. A picture shows what the agent sees.

    Attributes:
        declared: The fields of the spec that are known without looking at the spaces.
    """

    def __init__(self, rom: str, options: Mapping[str, Any]) -> None:
        self._games = AleGames(rom, options, count=1, threads=1)
        self.observation_space = gymnasium.spaces.Box(0, 255, SCREEN.shape, np.uint8)
        self.action_space = self._games.consoles.single_action_space
        horizon = math.ceil(options["max_cycles"] / options["frame_skip"])
        self.declared = {"observation": SCREEN, "horizon": horizon}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        (self._stack,) = self._games.reset(np.array([-1 if seed is None else seed]))
        return self._stack.copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        step = self._games.step(np.array([action], np.int32))
        (self._stack,) = step.observation
        ends = bool(step.terminated[0]), bool(step.truncated[0])
        return self._stack.copy(), float(step.score[0]), *ends, {}

    def render(self) -> Any:
        return self._stack[..., -1:].repeat(4, 0).repeat(4, 1).repeat(3, 2)


def make(rom: str, /, render_mode: str | None = None, **options: Any) -> gymnasium.Env:
    game = AleGame(rom, options)
    return gymnasium.wrappers.ClipReward(game, -1, 1) if options["clip_rewards"] else game

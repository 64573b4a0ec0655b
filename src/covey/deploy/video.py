"""Recording an episode of a trained policy, as a GIF or an MP4."""

import io
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw, ImageOps

from covey.config.loading import EnvArgument
from covey.core.errors import InputError, RenderError
from covey.core.outputs import output_path, write
from covey.core.plugins import import_extra
from covey.envs.rendering.scenes import SIZE
from covey.evaluation.evaluator import render_episode
from covey.planning.plan import RunPlan
from covey.runs.run import Run, replay_settings

Frame = UInt8[np.ndarray, "height width 3"]

_SUITES_WITHOUT_PICTURES = ("gym", "gymnax", "jaxmarl", "kuhn", "pgx")
"""The suites in which some tasks cannot be rendered. The user cannot add a `render` method to such
a task, so its observations are shown in place of an error."""
_CAPTION_HEIGHT = 24
_LAST_FRAME_SECONDS = 1.0


def video(
    run: Run | str | Path,
    overrides: Sequence[str] = (),
    /,
    *,
    out: str | Path | None = None,
    fps: float = 10,
    trust: bool = False,
    **options: Any,
) -> Path:
    """Write an episode to a GIF or MP4 file, which by default is RUN/episode.gif.

    `overrides` and `options` are those of `record`.
    """
    run = Run(run, trust=trust)
    path = output_path(out or run.path / "episode.gif", ".gif", ".mp4")
    if not 0.1 <= fps <= 50:
        raise InputError(f"--fps: should be from 0.1 to 50, not {fps}.")
    if path.suffix.lower() == ".gif":
        return write(path, to_gif(record(run, overrides, **options), fps))
    ffmpeg = import_extra("imageio_ffmpeg", "video", "An MP4, unlike a GIF,").get_ffmpeg_exe()
    return write(path, _to_mp4(ffmpeg, record(run, overrides, **options), fps))


def record(
    run: Run,
    overrides: Sequence[str] = (),
    /,
    *,
    seed: int = 0,
    best: bool = False,
    episode: int = 0,
    steps: int = 1000,
    observations: bool = False,
    env: EnvArgument = None,
) -> list[Frame]:
    """Play one episode as an evaluation would, and return its frames.

    Args:
        overrides: Changes to `env.*` or `eval.greedy`, as `key=value`.
        seed: The number of the seed whose policy plays.
        best: Play the seed's best policy, and not its final policy.
        episode: The number of the episode. Another number gives another episode.
        steps: Stop after this many steps, if the episode has not ended.
        observations: Show what the agents observe, and not the environment's picture. This is also
            done for a suite's task that has no picture.
        env: An environment to play in, an `env.id`, or changes to the `env` settings.
    """
    if steps < 1 or not 0 <= episode < 2**31:
        raise InputError("--steps should be 1 or more, and --episode from 0 to 2³¹ − 1.")
    experiment, task = replay_settings(run, overrides, env, "a video", "eval.greedy")
    policy = run.policy(seed, best=best, spec=task.spec)
    greedy = experiment.eval.greedy
    play = partial(render_episode, policy=policy, episode=episode, steps=steps, greedy=greedy)
    try:
        rendered = play(replace(task, renders_observations=observations))
    except RenderError as error:
        suite, _, _ = experiment.env.id.lower().partition(":")
        if suite not in _SUITES_WITHOUT_PICTURES:
            raise InputError(f"{error} --observations shows what its agents see.") from error
        warnings.warn(
            "This environment gives no picture, so its observations are shown.", stacklevel=1
        )
        rendered = play(replace(task, renders_observations=True))

    pictures, rewards = zip(*rendered, strict=True)
    returns_so_far = np.cumsum(rewards, axis=0)
    frames = []
    for step, (picture, returns) in enumerate(zip(pictures, returns_so_far, strict=True)):
        frames.append(_captioned(picture, f"step {step}   {_describe_returns(run.plan, returns)}"))
    return frames


def _describe_returns(plan: RunPlan, returns: Float[np.ndarray, " 1+agent"]) -> str:
    """Describe the team's return, or each opposed group's return, or in self-play each seat's.

    `returns` has the team's return, followed by each agent's.
    """
    if not plan.opposed:
        return f"return {returns[0]:.4g}"
    agent_returns = returns[1:]
    texts = []
    for name, group in plan.groups.items():
        means = [f"{agent_returns[list(seats)].mean():.4g}" for seats in group.assignments]
        texts.append(f"{name} {' : '.join(means)}")
    return "   ".join(texts)


def to_gif(frames: list[Frame], fps: float = 10) -> bytes:
    """Return a looping GIF that pauses on its last frame."""
    first, *rest = map(Image.fromarray, frames)
    seconds = [1 / fps] * len(rest) + [max(1 / fps, _LAST_FRAME_SECONDS)]
    milliseconds = [round(1000 * duration) for duration in seconds]
    file = io.BytesIO()
    first.save(file, "GIF", append_images=rest, duration=milliseconds, loop=0)
    return file.getvalue()


def _to_mp4(ffmpeg: str, frames: list[Frame], fps: float) -> bytes:
    height, width, _ = frames[0].shape
    input_options = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
    # Most video players need an even width and height, and this pixel format.
    output_options = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "episode.mp4")
        command = [ffmpeg, *f"-v error {input_options} {output_options}".split(), str(path)]
        subprocess.run(command, input=np.stack(frames).tobytes(), check=True)
        return path.read_bytes()


def _captioned(picture: Any, caption: str) -> Frame:
    """Return the picture at a convenient size, with the caption below it."""
    pixels = np.asarray(picture)
    if pixels.dtype.kind == "f" and pixels.max(initial=0) <= 1:
        pixels = 255 * pixels
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or not pixels.size:
        raise InputError(f"render(state) should give [height, width, 3], not {pixels.shape}.")
    image = Image.fromarray(pixels[..., :3].clip(0, 255).astype(np.uint8))
    image = ImageOps.scale(image, max(1, SIZE // image.width), Image.Resampling.NEAREST)
    image.thumbnail((2 * SIZE, 4 * SIZE))
    framed = ImageOps.expand(image, (0, 0, 0, _CAPTION_HEIGHT), "#eeeeee")
    ImageDraw.Draw(framed).text((8, image.height + 4), caption, "#222222", font_size=13)
    return np.asarray(framed)

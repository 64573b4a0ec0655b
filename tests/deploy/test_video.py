"""Episodes as pictures."""

import sys

import imageio_ffmpeg
import numpy as np
import pytest
import toys
from made_runs import untrained
from PIL import Image
from toys import slow

import covey
from covey import InputError
from covey.deploy.video import record
from covey.envs.config import BUILT_IN


class Lamp(toys.Ticker):
    """An environment whose picture grows redder at each step."""

    def render(self, time):
        return np.full((5, 7, 3), [time / 4, 0, 0])


@pytest.fixture(scope="module")
def lamp(tmp_path_factory):
    return untrained(tmp_path_factory.mktemp("video") / "run", "iql env.id=py:test_video:Lamp")


def reds(frames):
    return [int(frame[0, 0, 0]) for frame in frames]


def test_a_gif_shows_each_state_of_the_users_own_environment(lamp):
    with Image.open(covey.video(lamp.path, fps=5)) as gif:
        assert gif.info["duration"] == 200
        frames = [gif.seek(i) or np.asarray(gif.convert("RGB")) for i in range(gif.n_frames)]
    assert reds(frames) == [0, 63, 127, 191]
    assert reds(record(lamp, steps=1)) == [0, 63]
    assert len(record(lamp, ["env.options.length=4"])) == 5


@pytest.mark.filterwarnings("ignore:os.fork")  # From the reader, not from covey.
def test_an_mp4_holds_the_same_frames(lamp):
    about, *frames = imageio_ffmpeg.read_frames(str(covey.video(lamp, out="-a b.MP4")))
    assert about["fps"] == 10
    np.testing.assert_allclose([frame[0] for frame in frames], [0, 63, 127, 191], atol=6)


def test_what_cannot_be_recorded_is_explained(lamp, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    for options, message in [
        ({"env": toys.Ticker()}, r"Ticker cannot be drawn.*render\(state\)"),
        ({"out": "a.mp4"}, "'video' extra"),
        ({"out": "a.avi"}, ".gif or .mp4"),
        ({"fps": 0}, "--fps"),
        ({"seed": 1}, "numbered 0 to 0"),
    ]:
        with pytest.raises(InputError, match=message):
            covey.video(lamp, **options)


@pytest.mark.parametrize(
    "env",
    [
        "spread",
        *(slow(name) for name in BUILT_IN if name != "spread"),
        slow("spread env.episodes_per_trial=2 env.options.horizon=3"),
        slow("jaxmarl:MPE_simple_reference_v3"),
        slow("jaxmarl:MPE_simple_world_comm_v3"),
        slow("jaxmarl:overcooked"),
        slow("smax:2s3z"),
        slow("jumanji:LevelBasedForaging-v0"),
        slow("jumanji:RobotWarehouse-v0"),
        slow("jumanji:Connector-v3"),
        slow("xland:MiniGrid-FourRooms"),
        slow("spread env.entities=true"),
        slow("gym:CartPole-v1"),
        slow("pettingzoo:mpe2.simple_spread_v4"),
        slow("atari:entombed_cooperative_v3"),
    ],
)
def test_each_environment_is_drawn_and_moves(env):
    steps = 8
    if env.startswith(("xland", "syncsight")):  # Most of their actions do not move.
        steps = 40
    first, *rest = (x[:-24] for x in record(untrained("run", f"ppo env.id={env}"), steps=steps))
    assert first.dtype == np.uint8 and first.shape[1] >= 160 and first.std() > 5
    assert any((frame != first).any() for frame in rest)

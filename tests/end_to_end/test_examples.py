"""The notebook, and installing covey away from its checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest
from paths import ROOT


@pytest.mark.filterwarnings("ignore:.*non-interactive")
@pytest.mark.slow
def test_the_notebook_trains_plots_and_shows_an_episode():
    matplotlib.use("agg")
    names = {}
    for cell in json.loads((ROOT / "examples/minigrid.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["run"].result["return"] > 0.9 and names["step"].terminated
    assert len(names["axes"].lines[0].get_xdata()) == 10
    assert (names["frames"][0] != names["frames"][-1]).any()


@pytest.mark.slow
def test_the_paper_on_messages(capsys):
    import paper_on_messages as paper

    paper.main("out", total_steps=20_000)
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line[:6] == "4 cues"]
    scores = {team: (float(alone), float(crossed)) for _, _, team, alone, crossed in rows}
    assert max(scores["Silent"]) < 0.3 and scores["TarMAC"][0] > 0.9 > 0.6 > scores["TarMAC"][1]
    assert Path("out/crossplay.pdf").exists() and Path("out/report-profiles.pdf").exists()


@pytest.mark.slow
def test_the_paper_on_memory(capsys, monkeypatch):
    import paper_on_memory as paper

    monkeypatch.setattr(paper, "MEMORIES", ("mingru",))
    paper.main("out", total_steps=50_000)
    (row,) = [line.split() for line in capsys.readouterr().out.splitlines() if line[:6] == "Recall"]
    assert abs(int(row[2].replace(",", "")) - paper.PARAMETERS) < 200 and float(row[3]) > 0.9
    assert Path("out/delays.pdf").exists()


@pytest.mark.slow
@pytest.mark.parametrize("python", ["python3.11", "python3.12"])
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("extra", ["", "[all]"])
def test_an_installed_copy_trains_with_its_kernels(source, extra, python, tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # They suit only the pinned JAX.
    monkeypatch.delenv("PYTHONPATH", raising=False)  # It could hide the installed copy.
    if not shutil.which(python) or subprocess.run([python, "-V"]).returncode:
        pytest.skip(f"no {python}")

    def run(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    # A repository of one commit: pip's partial clone of a shallow checkout never ends.
    run("git", "clone", "--quiet", ROOT, "clone")
    shutil.rmtree("clone/.git")
    author = ("-c", "user.name=covey", "-c", "user.email=")
    for command in ("init --quiet", "add .", "commit --quiet --message=covey"):
        run("git", "-C", "clone", *author, *command.split())
    target = f"git+file://localhost{tmp_path / 'clone'}"  # Older pips insist on a host.
    if source == "wheel":
        run(sys.executable, "-m", "build", "clone", "--outdir", "dist")
        target = next(Path("dist").absolute().glob("*.whl")).as_uri()
    run(python, "-m", "venv", "fresh")
    run("fresh/bin/pip", "install", "--quiet", f"covey{extra} @ {target}")
    shutil.rmtree("clone")
    result = run(
        "fresh/bin/covey", "train", "vdn/spread-fast", "total_steps=5e4", "--out", "run", "--json"
    )
    assert json.loads(result)["return"] > -70  # Random play earns about -78.
    assert json.loads(Path("run/run.json").read_text())["kernels"].startswith("fused")
    run("fresh/bin/covey", "export", "run")
    run("fresh/bin/covey", "report", "run", "--out", "report.html")
    assert "data:image/gif" in Path("report.html").read_text("utf-8")
    if extra:
        run("fresh/bin/covey", "video", "run", "--out", "episode.mp4")
        score = run(
            "fresh/bin/covey", "eval", "run", "env.id=jaxmarl:MPE_simple_spread_v3", "--json"
        )
        assert json.loads(score)["return"] > -75
    shutil.rmtree("fresh")

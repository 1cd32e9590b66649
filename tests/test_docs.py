"""The docs say what the product does."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from ipuc.cli.ipuc import main
from ipuc.cli.ipurun import main as ipurun

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TOUR = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")


def fenced(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("block", fenced("console", TOUR), ids=lambda block: block.split("\n")[0])
def test_the_tour_shows_what_the_commands_print(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tour.ipuir").write_text(fenced("ipuir", TOUR)[0])
    command, *shown = block.splitlines()
    result = CliRunner().invoke(main, shlex.split(command.removeprefix("$ ipuc")))
    pattern = "".join(r"(?:.*\n)*?" if line == "..." else re.escape(line) + "\n" for line in shown)
    assert re.fullmatch(pattern, result.stdout), result.output


def test_the_op_in_the_tour_is_the_real_one():
    (shown,) = fenced("python", TOUR)
    assert shown in (ROOT / "ipuc/ops/activations.py").read_text(encoding="utf-8")


def test_the_readme_goes_from_text_to_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("samples").symlink_to(ROOT / "samples")
    readme = PAGES[0].read_text(encoding="utf-8")
    for part, manifest in zip(fenced("ipuir", readme), fenced("yaml", readme), strict=True):
        with Path("model.ipuir").open("a") as program:
            program.write(part)
        Path("m.yaml").write_text(manifest)
        assert CliRunner().invoke(ipurun, ["model.ipuir", "m.yaml"]).exit_code == 0
    labels = np.loadtxt("samples/data/digits-test.csv", delimiter=",", skiprows=1)[:, -1]
    assert (np.loadtxt("digits.csv") == labels).mean() > 0.85


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"`[^`]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []

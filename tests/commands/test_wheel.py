"""The wheel works away from the checkout, with no C compiler."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.commands.support import ROOT, SAMPLES


def test_the_wheel_compiles_and_runs_the_digits(tmp_path):
    def python(*arguments, **options):
        return subprocess.check_output([sys.executable, *arguments], text=True, **options)

    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    [wheel], site = tmp_path.glob("*.whl"), tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    shutil.copytree(SAMPLES, "samples")

    def installed(*arguments):
        # The dependencies are this environment's. With -S, its link to the checkout is not read.
        folders = [str(site), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
        return python("-S", *arguments, env={"PATH": "", "PYTHONPATH": os.pathsep.join(folders)})

    assert Path(installed("-c", "import ipuc; print(ipuc.__file__)")).is_relative_to(site)
    installed(site / "bin/ipuc", "compile", "samples/digits.ipuir")
    report = installed(site / "bin/ipurun", "samples/digits.ipux", "samples/digits.yaml")
    assert "as expected" in report
    installed(site / "bin/ipuc", "viz", "samples/digits.ipux", "-o", "report.html")

"""Each sample meets its manifest, by every way that there is to run it."""

import pytest

from tests.commands.support import SAMPLES

pytestmark = pytest.mark.parametrize("name", sorted(path.stem for path in SAMPLES.glob("*.yaml")))


def meets_manifest(ipurun, program, name, *options):
    manifest = SAMPLES / f"{name}.yaml"
    expectations = manifest.read_text().count("expect:")
    return ipurun(program, manifest, *options).stdout.count("as expected") == expectations > 0


def test_from_a_bundle(ipuc, ipurun, name):
    ipuc("compile", SAMPLES / f"{name}.ipuir", "-o", "sample.ipux")
    assert meets_manifest(ipurun, "sample.ipux", name)
    assert meets_manifest(ipurun, "sample.ipux", name, "--reference")


def test_from_source_through_the_evaluator(ipurun, name):
    assert meets_manifest(ipurun, SAMPLES / f"{name}.ipuir", name, "--reference")


def test_after_autodiff(ipuc, ipurun, name):
    ipuc("opt", SAMPLES / f"{name}.ipuir", "--pass", "autodiff", "-o", "expanded.ipuir")
    assert meets_manifest(ipurun, "expanded.ipuir", name)

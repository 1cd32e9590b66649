"""Each sample meets its manifest, by every way that there is to run it."""

import pytest

from tests.commands.support import SAMPLES

pytestmark = pytest.mark.parametrize("name", sorted(path.stem for path in SAMPLES.glob("*.yaml")))


def plugin_of(name):
    plugin = SAMPLES / f"{name}.py"
    return ["--plugin", plugin] if plugin.exists() else []


def meets_manifest(ipurun, program, name, *options):
    options = (*options, *plugin_of(name))
    manifest = SAMPLES / f"{name}.yaml"
    expectations = manifest.read_text().count("expect:")
    return ipurun(program, manifest, *options).stdout.count("as expected") == expectations > 0


def test_from_a_bundle(ipuc, ipurun, name):
    ipuc("compile", SAMPLES / f"{name}.ipuir", "-o", "sample.ipux", *plugin_of(name))
    assert meets_manifest(ipurun, "sample.ipux", name)
    assert meets_manifest(ipurun, "sample.ipux", name, "--reference")


def test_from_source_through_the_evaluator(ipurun, name):
    assert meets_manifest(ipurun, SAMPLES / f"{name}.ipuir", name, "--reference")


def test_after_the_passes(ipuc, ipurun, name):
    source, passes = SAMPLES / f"{name}.ipuir", "autodiff,pipeline,replicate"
    ipuc("opt", source, "--pass", passes, "-o", "expanded.ipuir", *plugin_of(name))
    assert meets_manifest(ipurun, "expanded.ipuir", name)

"""Each test works in an empty folder. The commands run in its process, where that will do."""

import sys

import pytest
from click.testing import CliRunner

from ipuc.cli import ipuc as ipuc_command
from ipuc.cli import ipurun as ipurun_command
from ipuc.ops import OPS


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("IPUC_TRACEBACK", raising=False)


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    """Undoes what plugins did to the process: at the end of a test, and whenever it is called."""
    built_in = set(OPS)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def forget():
        for name in set(OPS) - built_in:
            del OPS[name]

    yield forget
    forget()


def _caller(command):
    def call(*arguments, status=0):
        result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return call


@pytest.fixture
def ipuc():
    return _caller(ipuc_command.main)


@pytest.fixture
def ipurun():
    return _caller(ipurun_command.main)

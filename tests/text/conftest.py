import os
from collections import defaultdict

import pytest

from ipuc.ir.verify import verify
from ipuc.reference.evaluator import Evaluator
from ipuc.text.loader import parse
from ipuc.text.printer import print_module


class Host:
    def __init__(self, module):
        self.values = {variable: variable.initial_value() for variable in module.variables}
        self.outputs = defaultdict(list)

    def store(self, stream, values):
        self.outputs[stream.name].append(values.tolist())

    def read(self, variable):
        return self.values[variable]

    def write(self, variable, values):
        self.values[variable] = values


def _evaluate(module):
    verify(module)
    host = Host(module)
    for entry in module.entries:
        Evaluator(host).run(entry.body)
    return dict(host.outputs)


@pytest.fixture
def outputs_of():
    """What a module stores in each stream. Its printed text must be stable, and do the same."""

    def run(module):
        text = print_module(module)
        again = parse(text)
        assert print_module(again) == text
        outputs = _evaluate(module)
        assert repr(_evaluate(again)) == repr(outputs), text  # Under `repr`, NaN equals NaN.
        return outputs

    return run


@pytest.fixture
def matches_file():
    """Compare text with a file. Under UPDATE_EXPECTED=1 the file is written instead."""

    def compare(text, path):
        if os.environ.get("UPDATE_EXPECTED") == "1":
            path.write_text(text, encoding="utf-8")
        assert text == path.read_text(encoding="utf-8")

    return compare

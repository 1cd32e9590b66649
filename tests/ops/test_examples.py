"""Each op's examples, as they are and in every element type that the op takes."""

from ipuc.ops import OPS
from ipuc.text.loader import parse
from tests.ops.cases import Batch, case_of, op_of
from tests.ops.oracles import APART, ORACLES
from tests.running import printed

EXAMPLES = [example for op in OPS.values() if op.name not in APART for example in op.examples]


def test_every_op_has_an_oracle_an_example_and_a_doc():
    assert set(ORACLES) == set(OPS) - set(APART)
    assert {op_of(example) for example in EXAMPLES} == set(OPS) - set(APART)
    assert all(op.doc for op in OPS.values())


def test_examples_agree_with_numpy():
    Batch(map(case_of, EXAMPLES)).check(["native", "reference", "simplify"])


def test_examples_survive_printing():
    batch = Batch(map(case_of, EXAMPLES))
    text = printed(batch.text)
    assert printed(text) == text

    def calls(text):
        return [(node.op, node.outputs and node.outputs[0].type) for node in nodes(text)]

    def nodes(text):
        return [node for node in parse(text).entries[0].body.nodes if node.inputs]

    assert calls(text) == calls(batch.text)

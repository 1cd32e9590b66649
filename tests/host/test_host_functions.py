import numpy as np
import pytest

import ipuc
from tests.running import MACHINES, WAYS, printed, start

every_way = pytest.mark.parametrize("way", WAYS)
both_machines = pytest.mark.parametrize("way", MACHINES)


def bound(text, way, threads=1, **functions):
    return start(text, way, threads, functions=functions)


SEVERAL = """
host_function split(x: f32[64, 256], at: i32[] = 3) -> f32[64, 256], i32[]
host_function note(n: i32[])
host_function ticket() -> i32[]
h2d_stream x: f32[64, 256]
d2h_stream y: f32[64, 256]
graph main {
  x = host_load(x)
  repeat(2) as i {
    half, n = split(at=i, x=floor(x * x + 1))
    x <- half + x
    note(n + ticket() * 10)
    unused = ticket()
  }
  host_store(y, x)
}
"""


@every_way
def test_calls_run_once_each_and_in_order(way):
    notes, kept, tickets = [], [], iter(range(9))

    def split(x, at):
        kept.append(x)
        return x / 2, at + 1

    x = np.random.default_rng(0).integers(0, 9, (64, 256)).astype("f4")
    functions = {"split": split, "note": notes.append, "ticket": tickets.__next__}
    with bound(SEVERAL, way, threads=3, **functions) as session:
        y = session.run({"x": x})["y"]
    assert notes == [1, 22]
    np.testing.assert_array_equal(kept[0], x * x + 1)
    for _ in range(2):
        x = np.floor(x * x + 1) / 2 + x
    np.testing.assert_array_equal(y, x)


ONE = """host_function f(x: i32[2]) -> i32[2]
var total: i32[2] = 1
graph main { total <- f(total) }
entry graph reset { total <- 0 }
"""


@both_machines
def test_an_unbound_function_stops_only_the_entries_that_call_it(way):
    with start(ONE, way) as session:
        with pytest.raises(ipuc.Error, match=r"test\.ipuir:3:23: error: .* `f` is not bound"):
            session.run()
        session.run(entry="reset")
        assert session.variables["total"].tolist() == [0, 0]


@both_machines
def test_a_wrong_result_or_an_exception_ends_the_run_cleanly(way):
    answers = []
    with bound(ONE, way, f=lambda x: answers.pop()(x)) as session:
        for answer, message in [
            ([1, 2, 3], r"`f` must be i32\[2\], but is shaped \[3\]"),
            ([1, 2.5], r"`f` has 2.5 at \[1\], which does not fit i32"),
            ("ab", "`f` has 'ab', which is not a number"),
            (None, "`f` declares 1 result, but returned None"),
        ]:
            answers += [lambda _, answer=answer: answer, lambda x: x + 1]
            with pytest.raises(ipuc.Error, match=f"test.ipuir:3:23: error: .*{message}"):
                session.run(runs=3)
        answers.append(lambda x: {}["key"])
        with pytest.raises(KeyError, match=r"test\.ipuir:3:23: in this call of the host function"):
            session.run()
        answers.append(lambda x: x * 2)
        session.run()
        assert session.variables["total"].tolist() == [10, 10]


def test_a_saved_bundle_knows_its_calls_and_buffers(tmp_path, capsys):
    text = ONE.replace("f(total)", 'f(print_tensor(remote_load(b, 1), "t", digits=0))')
    (tmp_path / "p.ipuir").write_text(f"{text}remote_buffer b: i32[2] entries 2 = [[1, 2], [3, 4]]")
    ipuc.compile(tmp_path / "p.ipuir").save(tmp_path / "p.ipux")
    for reference in (False, True):
        with ipuc.Session(tmp_path / "p.ipux", reference=reference) as session:
            with pytest.raises(ipuc.Error, match=r"p\.ipuir:3:23: error: .* not bound"):
                session.run()
            session._machine.bind_functions({"f": lambda x: -x})
            session.run()
            assert session.variables["total"].tolist() == [-3, -4]
            assert capsys.readouterr().err == "t: (3, 4)\n"


def test_printing_is_stable():
    assert printed(printed(SEVERAL)) == printed(SEVERAL)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("host_function g(x)", "`x` of a host function needs a type"),
        ("graph f() { }", "`f` is declared twice"),
        ("graph main { y = f(ones(f32[3])) }", r"is f32\[2\], but it was given f32\[3\]"),
        ("graph main { y = f() }", "needs the argument `x`"),
        ("var v: f32[2] = 0\ngraph main { y = f(ref v) }", "no argument by `ref`"),
        ("const c: f32[2] = f(1)", "an initial value must be a number"),
        ("var v: f32[2] = 0\ngraph main { g = grad(sum(f(v)), wrt=v) }", "`f` has no gradient"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ipuc.Error, match=message) as caught:
        printed(f"host_function f(x: f32[2]) -> f32[2]\n{text}", "autodiff")
    assert caught.value.span.line > 1

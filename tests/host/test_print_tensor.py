import numpy as np
import pytest

import ipuc
from tests.running import WAYS, printed, program, run


@pytest.mark.parametrize("way", WAYS)
def test_prints_keep_their_order_and_gradients_are_printed(way, capsys):
    body = """
        print_tensor(x)
        print_tensor(x)
        repeat(2) as i { print_tensor(i + 1) }
        a = print_tensor(x * 3, "a", digits=2)
        b = print_tensor(a * a, "b", print_gradient=false)
        g = grad(sum(print_tensor(b, "c", print_self=false)), wrt=x)
    """
    x = np.array([1, -2], "f4")
    found = run(program(body, {"x": x}, {"g": x}), {"x": x}, way)
    assert found["g"].tolist() == [18, -36]
    captured = capsys.readouterr()
    assert not captured.out
    assert captured.err.splitlines() == [
        "x: ( 1.000, -2.000)",
        "x: ( 1.000, -2.000)",
        "1",
        "2",
        "a: ( 3.0, -6.0)",
        "b: ( 9.00, 36.00)",
        "c_gradient: (1.000, 1.000)",
        "a_gradient: (  6, -12)",
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('[6, 9, 12], separator=" ", open_bracket="[", close_bracket="]"', "[ 6  9 12]"),
        (
            '[[1.5, 0.4], [2, 1.25]], "t", digits=8, float_format="fixed", separator=";"',
            "t: (\n (1.5000000;0.4000000)\n (2.0000000;1.2500000)\n)",
        ),
        ('[1.5, -200], digits=3, float_format="scientific"', "( 1.50e+00, -2.00e+02)"),
        ('[1.5, 1e-9], float_format="none"', "(1.5, 1e-09)"),
        ("[1.5, 1e-9]", "(1.500e+00, 1.000e-09)"),
        ("[9.99999, 0, nan, -inf]", "(10.00,  0.00,   nan,  -inf)"),
        ("[123456.0]", "(1.235e+05)"),
        ("[0.1, 100.25], digits=0", "(0.1, 100.25)"),
        ("[true, false]", "( true, false)"),
        ("cast([0.5], bf16)", "(0.500)"),
        ("zeros(f32[2, 0])", "()"),
        ("arange(2000), edge_items=2", "(   0,    1, ..., 1998, 1999)"),
        ("arange(5), summarise_threshold=0, edge_items=1", "(0, 1, 2, 3, 4)"),
        ("arange(5), summarise_threshold=1, edge_items=0", "(...)"),
        (
            "reshape(arange(9), [3, 3]), summarise_threshold=8, edge_items=1",
            "(\n (0, ..., 2)\n ...\n (6, ..., 8)\n)",
        ),
        ("reshape(arange(5), [1, 5]), max_line_width=10", "(\n (0, 1, 2,\n   3, 4)\n)"),
    ],
)
def test_formats(arguments, expected, capsys):
    run(f"graph main {{ print_tensor({arguments}) }}", {}, "autodiff")
    assert capsys.readouterr().err == expected + "\n"


@pytest.mark.parametrize("option", ["digits=-1", "edge_items=-2", 'float_format="hex"'])
def test_impossible_options(option):
    with pytest.raises(ipuc.Error, match=f"1:14: error: .*`{option.partition('=')[0]}`"):
        printed(f"graph main {{ print_tensor(1, {option}) }}")

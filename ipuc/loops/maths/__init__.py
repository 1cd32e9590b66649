"""Vector maths."""

from ipuc.loops.instructions import Expr


def exp(x: Expr) -> Expr:
    return x.apply("libm", detail="exp")


def expm1(x: Expr) -> Expr:
    return x.apply("libm", detail="expm1")


def log(x: Expr) -> Expr:
    return x.apply("libm", detail="log")


def log1p(x: Expr) -> Expr:
    return x.apply("libm", detail="log1p")


def tanh(x: Expr) -> Expr:
    return x.apply("libm", detail="tanh")


def erf(x: Expr) -> Expr:
    return x.apply("libm", detail="erf")


def sin(x: Expr) -> Expr:
    return x.apply("libm", detail="sin")


def cos(x: Expr) -> Expr:
    return x.apply("libm", detail="cos")


def power(x: Expr, y: Expr) -> Expr:
    return x.apply("libm", y, detail="pow")

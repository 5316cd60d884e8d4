"""The native and DaCe expression grammars, and the bridge to sympy."""

import contextlib
import itertools
import math
import random
from fractions import Fraction

import pytest
import sympy

from copyplan.symbolic import ExprError, symbol
from copyplan.symbolic.parser import (
    MAX_DEPTH,
    MAX_LENGTH,
    dace_nonnegative_symbols,
    parse_dace_expr,
    parse_expr,
)
from copyplan.symbolic.sympy_bridge import from_sympy, to_sympy

POINTS = list(itertools.product(range(-5, 9), (1, 2, 5)))


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["N", "M", "N", "0", "1", "2", "3", "7"])
    left, right = random_expression(rng, depth - 1), random_expression(rng, depth - 1)
    forms = ["{}+{}", "{} - {}", "{}*{}", "{}//{}", "{} % {}", "({})*({})", "({}) // ({})", "-{}-{}"]
    return rng.choice([*forms, "min({}, {})", "max({},{})", "({})**2 + {}"]).format(left, right)


def test_native_expressions_mean_what_python_says_and_print_back():
    rng = random.Random(1)
    compared = 0
    for _ in range(300):
        text = random_expression(rng, 3)
        try:
            expr = parse_expr(text)
        except ExprError as error:
            assert "division by zero" in str(error)
            continue
        assert parse_expr(str(expr)) == expr
        for n, m in POINTS[::5]:
            with contextlib.suppress(ZeroDivisionError):
                expected = eval(text, {"N": n, "M": m})
                assert expr.evaluate({"N": n, "M": m}) == expected, text
                compared += 1
    assert compared > 1500


@pytest.mark.parametrize("name", ["N", "S", "E", "I", "O", "pi", "lambda", "min", "größe", "宽度", "लंबाई"])
def test_any_identifier_is_an_ordinary_symbol(name):
    assert parse_expr(f" 2*{name}\u00a0+ 1") == 2 * symbol(name) + 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "found the end"),
        ("N +", "found the end"),
        ("(N", r"expected `\)`"),
        ("N M", "expected an operator, found `M`"),
        ("2N", "found `2N`"),
        ("1.5", "found `1.5`"),
        ("N / 2", "write `//`"),
        ("2 ** N", "must be a literal"),
        ("N ** -1", "outside 0 to 64"),
        ("N // 0", "division by zero"),
        ("abs(N)", "found `abs`"),
        ("__import__('os')", "found `__import__`"),
        ("N.real", "found `N.real`"),
        ("$N", r"found `\$N`"),
    ],
)
def test_native_faults_name_their_cause(text, cause):
    with pytest.raises(ExprError, match=cause):
        parse_expr(text)


@pytest.mark.parametrize("parse", [parse_expr, parse_dace_expr])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(" * 4000 + "N" + ")" * 4000, "levels deep"),
        ("min(M," * 1000 + "N" + ")" * 1000, "levels deep"),
        ("N" + "//M" * 2000, "levels deep"),
        ("2" + "**2" * 2000, "levels deep"),
        ("1+" * MAX_LENGTH + "1", "longer than"),
        ("9" * 5000, "digits"),
        ("((9**64)**64)**64", "bits"),
        ("N" + "*2**63" * 70, "bits"),
        ("(N" + "*2**63" * 300 + ")//M", "bits"),
        ("(N**64)**64", "degree"),
        ("*".join(f"(a{i}**32+1)" for i in range(12)), "degree"),
        ("(a+b+c+d)**64", "terms"),
        ("(a+b+c)**44", "terms"),
        ("min(1, ((a+b+c+d)**8)**8)", "terms"),
        ("+".join(f"a{i}" for i in range(1100)), "terms"),
    ],
    ids=lambda value: value[:12],
)
def test_limits(parse, text, cause):
    with pytest.raises(ExprError, match=cause):
        parse(text)


@pytest.mark.parametrize("parse", [parse_expr, parse_dace_expr])
def test_a_power_within_the_limit_and_the_volume_of_many_padded_axes_are_read(parse):
    assert parse("(a+b+c)**43").evaluate(dict.fromkeys("abc", 1)) == 3**43
    volume = parse("*".join(f"(N{axis}+2)" for axis in range(32)))
    assert volume.evaluate({f"N{axis}": 1 for axis in range(32)}) == 3**32
    assert parse(str(volume)).evaluate({f"N{axis}": 2 for axis in range(32)}) == 4**32


def test_the_deepest_expression_and_a_long_run_of_signs_are_read():
    assert parse_expr("(" * MAX_DEPTH + "N" + ")" * MAX_DEPTH) == symbol("N")
    assert parse_expr("-" * 5001 + "N") == -symbol("N")


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("-1 + $N*$M", lambda n, m: n * m - 1),
        ("floor(N/2 + 1/2)", lambda n, m: (n + 1) // 2),
        ("floor(1/2 + 1/2*$N)", lambda n, m: (n + 1) // 2),
        ("floor(N/2 - M/3)", lambda n, m: math.floor(Fraction(n, 2) - Fraction(m, 3))),
        ("floor(N/M + 1/2)", lambda n, m: math.floor(Fraction(n, m) + Fraction(1, 2))),
        ("floor(0.5*N)", lambda n, m: n // 2),
        ("floor($N*$M**(-1))", lambda n, m: n // m),
        ("256*ceiling(1/16*$N)", lambda n, m: 256 * math.ceil(n / 16)),
        ("ceiling(N/(-3))", lambda n, m: math.ceil(n / -3)),
        ("ceiling(N/M)", lambda n, m: math.ceil(n / m)),
        ("N/2 + N/3 + N/6", lambda n, m: n),
        ("(N*M + M)/M", lambda n, m: n + 1),
        ("floor(Min(N/2, M/(-3)))", lambda n, m: math.floor(min(Fraction(n, 2), Fraction(m, -3)))),
        ("int_floor($N, 3) + int_ceil($N, $M)", lambda n, m: n // 3 + math.ceil(n / m)),
        ("__int_floor($N, 3) + N // 2 + N % 2", lambda n, m: n // 3 + n // 2 + n % 2),
        ("Mod(N, 3)", lambda n, m: n % 3),
        ("CMod($N, 3)", lambda n, m: int(math.fmod(n, 3))),
        ("Max(0, -3 + $M, N) + Abs(N)", lambda n, m: max(0, m - 3, n) + abs(n)),
        ("SymExpr(Min(-1 + $N, 7 + $M), 7 + $M)", lambda n, m: min(n - 1, m + 7)),
        ("$N**$M + ipow($N, 2)", lambda n, m: n**m + n * n),
        ("left_shift(N, M) + right_shift(N, 1)", lambda n, m: (n << m) + (n >> 1)),
        ("2i64*int64($N) + dace.uint32(1) + 3.0", lambda n, m: 2 * n + 4),
        ("symbol($N, dtype=dace.int64) - $M", lambda n, m: n - m),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_dace_expressions(text, meaning):
    expr = parse_dace_expr(text)
    assert [expr.evaluate({"N": n, "M": m}) for n, m in POINTS] == [meaning(n, m) for n, m in POINTS]


def test_both_dace_spellings_and_the_native_one_are_one_value():
    assert parse_dace_expr("ceiling(N/2)") == parse_dace_expr("floor(1/2 + 1/2*$N)") == parse_expr("(N+1)//2")


@pytest.mark.parametrize(
    "text", ["N/2", "1/N", "0.5", "Mod(N/2, 3)", "N/0", "$?", "None", "A[0]", "f(N)", "Mod(N)"]
)
def test_dace_text_that_is_no_known_integer_is_refused(text):
    with pytest.raises(ExprError):
        parse_dace_expr(text)


def test_declared_signs():
    text = (
        "symbol($L, dtype=dace.int64, nonzero=True, positive=True) + symbol($K, nonnegative=True)"
        " + symbol($U, dtype=dace.uint32) + symbol($c, dtype=dace.int64) + symbol($d, positive=False) + $N"
    )
    assert dace_nonnegative_symbols(text) == {"L", "K", "U"}


@pytest.mark.parametrize("parse", [parse_expr, parse_dace_expr])
def test_fuzzed_text_gives_an_expression_or_an_expression_error(parse):
    rng = random.Random(2)
    functions = ["min(", "Max(", "floor(", "CMod(", "symbol(", "SymExpr("]
    tokens = [*"N012+-*/%(),='\0é²٣", "$M", "64", "1.5", "//", "**", *functions]
    outcomes = set()
    for _ in range(6000):
        try:
            parse("".join(rng.choices(tokens, k=rng.randrange(9))))
            outcomes.add("read")
        except ExprError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    "text", ["3*N*M - 2", "(N+1)//2", "N // M", "N % 3", "Min(N, M, 4)", "Max(N, 0)", "N**M"]
)
def test_sympy_round_trip(text):
    assert from_sympy(to_sympy(parse_dace_expr(text))) == parse_dace_expr(text)


def test_the_truncating_remainder_keeps_its_meaning_in_sympy():
    value = to_sympy(parse_dace_expr("CMod(N, 3)"))
    assert [value.subs(sympy.Symbol("N", integer=True), n) for n in (-4, 0, 4)] == [-1, 0, 1]


@pytest.mark.parametrize(
    "value", [sympy.Symbol("N") / 2, sympy.Symbol("a+b"), 2 * sympy.E, sympy.I, sympy.oo]
)
def test_sympy_values_that_are_no_integer_expressions_are_refused(value):
    with pytest.raises(ExprError):
        from_sympy(value)

"""Long polynomials are spelled short, with the same value."""

import random

import copyplan
from copyplan.codegen.nesting import spelled
from copyplan.symbolic import ZERO, symbol
from copyplan.symbolic.expr import product
from tests.helpers.runtime import array, graph


def test_the_text_has_the_value():
    rng, names = random.Random(0), "abcdefg"

    def short_sum():
        return sum((rng.randint(-3, 3) * symbol(rng.choice(names)) for _ in range(rng.randint(1, 2))), ZERO)

    for _ in range(200):
        terms = (
            product(short_sum() + rng.randint(-2, 2) for _ in range(rng.randint(1, 6))) for _ in range(3)
        )
        value, values = sum(terms, ZERO), {name: rng.randint(-(10**6), 10**6) for name in names}
        assert eval(spelled(value, str), {}, values) == value.evaluate(values)


def test_code_grows_gently_with_the_rank(policy):
    symbols = [f"s{at}" for at in range(32)]
    shape = [f"{name} + 2" for name in symbols]
    ends = {"src": f"h[{', '.join(['1:-1'] * 32)}]", "dst": f"d[{', '.join(['2:'] * 32)}]"}
    made = graph(
        {"h": array(shape, "CPU_Pinned"), "d": array(shape, "GPU_Global")}, [{"copy": "c"} | ends], symbols
    )
    code = copyplan.emit(copyplan.SelectCopies(policy).apply(made))
    assert len(code.host + code.device + code.header) < 300_000

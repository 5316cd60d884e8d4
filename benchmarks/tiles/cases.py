"""The programs, each with its arguments and what NumPy makes of them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_EXAMPLES = Path(__file__).parents[2] / "examples" / "kernels"


class Case(NamedTuple):
    """A graph whose last argument by name is its result.

    `expected` gives a range of the result's rows from the other arguments. A case that `computes` gets small
    whole numbers, whose sums are exact.
    """

    name: str
    group: str
    graph: dict[str, Any]
    symbols: Mapping[str, int]
    expected: Callable[..., Any]
    computes: bool = False


def through_tiles(
    name: str,
    group: str,
    dtype: str,
    shape: tuple[int, int],
    tile: tuple[int, int],
    *,
    turned: bool = False,
    symbolic: bool = False,
) -> Case:
    """A matrix that goes through a shared tile, into a column-major one if `turned`."""
    sizes = ["H", "W"] if symbolic else list(shape)
    lengths = [
        f"min({step}, {size}-{step}*{index})" if symbolic or whole % step else step
        for index, step, size, whole in zip("ij", tile, sizes, shape, strict=True)
    ]
    part = ", ".join(f"{n}*{at}:{n}*{at}+{length}" for at, n, length in zip("ij", tile, lengths, strict=True))
    held = f"t[0:{lengths[0]}, 0:{lengths[1]}]"
    matrix = {"dtype": dtype, "shape": sizes, "storage": "GPU_Global"}
    graph = {
        "copyplan": 1,
        "name": name,
        "symbols": sizes if symbolic else [],
        "arrays": {
            "a": matrix,
            "b": {**matrix, "layout": "F" if turned else "C"},
            "t": {"dtype": dtype, "shape": list(tile), "storage": "GPU_Shared", "transient": True},
        },
        "body": [
            {
                "map": "tiles",
                "schedule": "GPU_Device",
                "range": {
                    at: f"0:({size}+{n - 1})//{n}" for at, n, size in zip("ij", tile, sizes, strict=True)
                },
                "body": [
                    {"copy": "load", "src": f"a[{part}]", "dst": held},
                    {"copy": "store", "src": held, "dst": f"b[{part}]"},
                ],
            }
        ],
    }
    return Case(
        name, group, graph, dict(zip("HW", shape, strict=True)) if symbolic else {}, lambda rows, a: a[rows]
    )


def _laplacian(rows: slice, u: Any) -> Any:
    u = u[rows.start : rows.stop + 2]
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def _example(name: str, symbols: Mapping[str, int], expected: Callable[..., Any]) -> Case:
    graph = json.loads((_EXAMPLES / f"{name}.json").read_text(encoding="utf-8"))
    return Case(name, "examples", graph, symbols, expected, computes=True)


def cases(n: int) -> Iterator[Case]:
    """All of them, on matrices of about `n` by `n`, which is a multiple of 128."""
    yield through_tiles("tile_f32", "plain", "float32", (n, n), (64, 64))
    yield through_tiles("tile_f16", "plain", "float16", (n, n), (128, 64))
    yield through_tiles("tile_turned", "plain", "float32", (n, n), (32, 32), turned=True)
    yield through_tiles("bytes", "others", "uint8", (2 * n, n), (64, 128))
    yield through_tiles("ragged_f64", "others", "float64", (n - 92, n // 2 + 26), (48, 40))
    yield through_tiles("odd_pitch_f16", "others", "float16", (n, n + 1), (64, 128))
    yield through_tiles("symbolic_f32", "others", "float32", (n - 7, n - 5), (32, 128), symbolic=True)
    yield through_tiles(
        "turned_f16", "others", "float16", (n - 24, n + 40), (64, 64), turned=True, symbolic=True
    )
    yield _example("tiled_stencil", {"H": n - 2, "W": n - 2}, _laplacian)
    yield _example(
        "tiled_matmul", {"M": n // 128, "N": n // 128, "K": n // 32}, lambda rows, a, b: np.dot(a[rows], b)
    )

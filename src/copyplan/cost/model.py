"""The formulas that predict each method's time.

They are written once over any kind of number: floats for a copy of known size, expressions for
the test that `RuntimeDispatch` runs, and arrays for calibration. A formula is linear in each
coefficient, so the unit of the coefficients is the unit of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

Method: TypeAlias = Literal["memcpy", "kernel", "tiles", "zero_copy", "staged"]
Formula: TypeAlias = Method | Literal["batch"]
Route: TypeAlias = Literal[
    "pinned_upload", "pinned_download", "pageable_upload", "pageable_download", "device"
]
Numbers: TypeAlias = Mapping[str, Any]


class Arithmetic(NamedTuple):
    """The lesser and the greater of two numbers of some kind."""

    least: Callable[[Any, Any], Any]
    most: Callable[[Any, Any], Any]


def _memcpy(c: Numbers, f: Numbers, route: Route, ops: Arithmetic) -> Any:
    # Copy engines overlap the cost of a row with its bytes; the driver's own staging does not.
    per_byte = c["byte"] + c["pitched_byte"] * ops.most(f["src_gaps"], f["dst_gaps"])
    streamed = ops.most(per_byte * f["bytes"], c["row"] * f["rows"])
    calls = (c["call"] + c["deep_call"] * f["deep"]) * f["calls"]
    rows = (c["serial_row"] + c["deep_row"] * f["deep"]) * f["rows"] + c["crowded_row"] * f["same_line_rows"]
    return c["latency"] + calls + rows + c["uneven_row"] * f["partial_word_rows"] + streamed


def _kernel(c: Numbers, f: Numbers, route: Route, ops: Arithmetic) -> Any:
    memory = c["byte"] * (f["src_touched"] + f["dst_touched"]) + c["scattered_byte"] * f["scattered"]
    return c["latency"] + ops.most(memory, c["word"] * f["words"])


def _tiles(c: Numbers, f: Numbers, route: Route, ops: Arithmetic) -> Any:
    # In packs, narrower words cost what those of 4 bytes do.
    words = f["packed"] * f["bytes"] * 0.25 + (1 - f["packed"]) * f["words"]
    memory = ops.most(c["byte"] * (f["src_touched"] + f["dst_touched"]), c["row"] * words)
    return c["latency"] + memory + c["sparse_row"] * (1 - ops.most(f["tiled"], f["packed"])) * f["rows"]


def _ends(route: Route) -> tuple[str, str]:
    return ("src", "dst") if route.endswith("upload") else ("dst", "src")


def _zero_copy(c: Numbers, f: Numbers, route: Route, ops: Arithmetic) -> Any:
    host, _ = _ends(route)
    bus = ops.most(
        c["byte"] * f["bytes"], c["touched_byte"] * f[f"{host}_touched"] + c["chunk"] * f[f"{host}_chunks"]
    )
    # Unaligned rows and the rows of tiles start within cache lines, which the bus moves in parts.
    partial = c["ragged_row"] * f["unaligned_rows"] + c["tiled_row"] * f["tiled"] * f["rows"]
    return c["latency"] + ops.most(bus, c["word"] * f["words"]) + partial


def _staged(c: Numbers, f: Numbers, route: Route, ops: Arithmetic) -> Any:
    host, device = _ends(route)
    touched, chunks = f[f"{host}_touched"], f[f"{host}_chunks"]
    alone = c["alone_byte"] * touched + c["alone_chunk"] * chunks
    # What fits the host's cache is packed faster; `cache` is the time that this saves a large copy.
    cached = c["team_byte"] * touched + c["team_chunk"] * chunks
    team = c["wake"] + ops.most(cached, c["memory_byte"] * touched - c["cache"])
    packs = f[f"{host}_gaps"] if route.startswith("pinned") else 1
    # The device has work if its end has gaps, or breaks up the host's chunks.
    launches = ops.most(f[f"{device}_gaps"], ops.least(f["rows"] - chunks, 1))
    reorder = c["launch"] * launches + c["device_byte"] * f[f"{device}_touched"]
    bus = (c["byte"] + c["packed_byte"] * packs) * f["bytes"]
    return c["latency"] + reorder + ops.most(bus, packs * ops.least(alone, team))


def _batch(c: Numbers, f: Numbers, route: Route, ops: Arithmetic) -> Any:
    # What a batch takes beyond one copy with its members' summed features. Each member counts as a call.
    return c["latency"] + c["member"] * f["calls"] + c["byte"] * f["bytes"] + c["word"] * f["words"]


_FORMULAS: dict[Formula, Callable[[Numbers, Numbers, Route, Arithmetic], Any]] = {
    "memcpy": _memcpy,
    "kernel": _kernel,
    "tiles": _tiles,
    "zero_copy": _zero_copy,
    "staged": _staged,
    "batch": _batch,
}


def predict(method: Formula, route: Route, coefficients: Numbers, features: Numbers, ops: Arithmetic) -> Any:
    """The time of `method` for a copy with the features of a `Shape`."""
    return _FORMULAS[method](coefficients, features, route, ops)

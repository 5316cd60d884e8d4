"""Applying the cost model to independent copies on one route.

A batch costs what one copy with the summed features of its members would, plus the profile's `batch`
terms. support/batch/choice.h makes the same choice at call time; a test holds the two together.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias, assert_never

from copyplan.cost.estimate import femtoseconds, to_microseconds
from copyplan.cost.model import Arithmetic, Formula, Method, Route, predict
from copyplan.cost.profile import DeviceProfile
from copyplan.cost.shape import Shape

BatchWay: TypeAlias = Literal["in_turn", "kernel", "boxed", "staged"]
"""One at a time; one launch; the copy engine and a launch over device scratch; a stream that threads pack."""

_NOTHING = Shape(*[0] * len(Shape._fields))
TRANSFER_COST = 300 << 10
"""`kTransferCost` of support/staging/stream.h."""
_LARGEST_MEMBER = 1 << 30
"""`kLargestMember` of support/common/batch_walk.h."""
_LEAST_ALONE = 64 << 10
"""`kLeastAlone` of support/batch/choice.h."""
_LARGEST_DIRECT = 1 << 20
"""`kLargestDirect` of support/batch/streamed.h."""
_VARIANTS_EACH = 56
"""About how many variants of one shape the parameters of a launch can describe."""
_PAGEABLE: dict[Route, Route] = {"pinned_upload": "pageable_upload", "pinned_download": "pageable_download"}


class BatchCost(NamedTuple):
    """The fastest way to do a batch.

    Attributes:
        microseconds: The predicted time, from the call until its stream is synchronised.
        calls: The launches and memcpy calls of a repeated call.
        way: How the members that go together do.
        alone: The shapes of the members that go by themselves.
    """

    microseconds: float
    calls: int
    way: BatchWay
    alone: frozenset[Shape]


def summed(members: Mapping[Shape, int]) -> Shape:
    """The features of a batch, whose `calls` are its members. `members` counts the copies of each shape."""
    total = _NOTHING
    for shape, count in members.items():
        total = _plus(total, _as_member(shape), count)
    return total


def _as_member(shape: Shape) -> Shape:
    return shape._replace(calls=1, deep=0, tiled=0, packed=0, src_gaps=0, dst_gaps=0)


def _plus(total: Shape, shape: Shape, times: int) -> Shape:
    return Shape(*(a + times * b for a, b in zip(total, shape, strict=True)))


class _Model:
    """Times in femtoseconds on one route."""

    def __init__(self, profile: DeviceProfile, route: Route, weighted: bool) -> None:
        self.profile, self.route, self.weighted = profile, route, weighted
        self.coefficients: dict[tuple[Route, Formula], dict[str, int]] = {}

    def time(self, route: Route, formula: Formula, shape: Shape) -> int:
        if (route, formula) not in self.coefficients:
            self.coefficients[route, formula] = femtoseconds(self.profile, route, formula, self.weighted)
        time: int = predict(
            formula, route, self.coefficients[route, formula], shape._asdict(), Arithmetic(min, max)
        )
        return time

    def queued(self, route: Route, method: Method, shape: Shape) -> int:
        """What a copy adds behind other work, which hides its latency unless the host has to pack."""
        if method == "staged":
            return self.time(route, method, shape)
        launch = 0 if method == "memcpy" else self.queued("device", "memcpy", _NOTHING._replace(calls=1))
        return self.time(route, method, shape) - self.time(route, method, _NOTHING) + launch

    def together(self, way: BatchWay, total: Shape) -> int:
        route = self.route
        match way:
            case "in_turn":
                return self.time(route, "memcpy", _NOTHING)
            case "kernel":
                method: Method = "kernel" if route == "device" else "zero_copy"
                return self.time(route, method, total) + self.time(route, "batch", total)
            case "boxed":
                upload = route.endswith("upload")
                gaps_on_device = total._replace(src_gaps=int(not upload), dst_gaps=int(upload))
                more_calls = self.queued(route, "memcpy", _NOTHING._replace(calls=total.calls - 1))
                return self.time(route, "staged", gaps_on_device) + more_calls
            case "staged":
                route = _PAGEABLE.get(route, route)
                broken = total._replace(src_gaps=1, dst_gaps=1)
                return self.time(route, "staged", broken) + self.time(route, "batch", total)
            case _:
                assert_never(way)


def time_together(profile: DeviceProfile, route: Route, total: Shape) -> float:
    """The microseconds of a batch with the `summed` features: as one launch, or else staged."""
    way: BatchWay = "staged" if route.startswith("pageable") else "kernel"
    return to_microseconds(_Model(profile, route, weighted=False).together(way, total))


def _host_gaps(route: Route, shape: Shape) -> bool:
    return bool(shape.src_gaps if route.endswith("upload") else shape.dst_gaps)


def _methods(route: Route, shape: Shape, zero_copy: bool, capturable: bool) -> list[Method]:
    """Those that `fastest_method` of support/copy/dispatch.h compares."""
    if shape.rows == 1 and not route.startswith("pageable"):
        return ["memcpy"]
    if route == "device":
        return ["memcpy", "kernel", "tiles"] if shape.suits_tiles else ["memcpy", "kernel"]
    methods: list[Method] = ["memcpy", "zero_copy"] if zero_copy and route in _PAGEABLE else ["memcpy"]
    packs = route not in _PAGEABLE or _host_gaps(route, shape)
    return methods if capturable and packs else [*methods, "staged"]


def _ways(route: Route, zero_copy: bool, capturable: bool) -> list[BatchWay]:
    if route == "device":
        return ["in_turn", "kernel"]
    ways: list[BatchWay] = ["in_turn"]
    if route in _PAGEABLE:
        ways += ["kernel", "boxed"] if zero_copy else ["boxed"]
    return ways if capturable else [*ways, "staged"]


def _can_join(way: BatchWay, route: Route, shape: Shape) -> bool:
    return (
        way != "in_turn"
        and shape.bytes <= _LARGEST_MEMBER
        and not (way == "boxed" and _host_gaps(route, shape))
    )


def _pieces(size: int) -> int:
    return max(round(float((size / TRANSFER_COST) ** 0.5)), 1)


def _calls_alone(method: Method, shape: Shape) -> int:
    return shape.calls if method == "memcpy" else _pieces(shape.bytes) if method == "staged" else 1


def _calls_together(way: BatchWay, route: Route, total: Shape, zero_copy: bool) -> int:
    match way:
        case "in_turn":
            return 0
        case "kernel":
            return 1
        case "boxed":
            return total.calls + 1
        case "staged":
            writes_wide = route.endswith("download") and total.bytes >= 4 * total.words
            direct = zero_copy and (total.bytes <= _LARGEST_DIRECT or writes_wide)
            return _pieces(total.bytes) + (not direct)
        case _:
            assert_never(way)


def batch_cost(
    profile: DeviceProfile,
    route: Route,
    members: Mapping[Shape, int],
    *,
    zero_copy: bool = True,
    capturable: bool = False,
) -> BatchCost:
    """What `run_batch` does, and how long it takes. `members` counts the copies of each shape.

    With `capturable`, only ways that a stream capture can record are compared.
    """
    members = {shape: count for shape, count in members.items() if count > 0 and shape.bytes > 0}
    if not members:
        return BatchCost(0.0, 0, "in_turn", frozenset())
    choosing, timing = (_Model(profile, route, weighted) for weighted in (True, False))
    methods = {
        shape: min(
            _methods(route, shape, zero_copy, capturable), key=lambda m: choosing.time(route, m, shape)
        )
        for shape in members
    }

    def leaving(way: BatchWay) -> frozenset[Shape]:
        total = summed({shape: count for shape, count in members.items() if _can_join(way, route, shape)})
        whole = choosing.together(way, total)
        return frozenset(
            shape
            for shape, method in methods.items()
            if not _can_join(way, route, shape)
            or (
                method != "staged"
                and shape.src_touched + shape.dst_touched >= _LEAST_ALONE
                and choosing.queued(route, method, shape)
                < whole - choosing.together(way, _plus(total, _as_member(shape), -1))
            )
        )

    def joined(alone: frozenset[Shape]) -> Shape:
        return summed({shape: count for shape, count in members.items() if shape not in alone})

    def time(model: _Model, way: BatchWay, alone: frozenset[Shape]) -> int:
        apart = sum(members[shape] * model.queued(route, methods[shape], shape) for shape in alone)
        return model.together(way, joined(alone)) + apart

    trials = [(way, leaving(way)) for way in _ways(route, zero_copy, capturable)]
    way, alone = min(
        (trial for trial in trials if trial[0] == "in_turn" or joined(trial[1]).calls > 1),
        key=lambda trial: time(choosing, *trial),
    )
    calls = sum(members[shape] * _calls_alone(methods[shape], shape) for shape in alone)
    calls += _calls_together(way, route, joined(alone), zero_copy)
    return BatchCost(to_microseconds(time(timing, way, alone)), calls, way, alone)


def variants_cost(
    profile: DeviceProfile, route: Route, members: Mapping[Shape, int], *, staged: bool
) -> BatchCost:
    """The same of `run_variants`, whose rows share one launch, or else one stream."""
    total = summed(members)
    way: BatchWay = "staged" if staged or route.startswith("pageable") else "kernel"
    time = to_microseconds(_Model(profile, route, weighted=False).together(way, total))
    calls = _calls_together(way, route, total, zero_copy=False) + max(total.calls - 1, 0) // _VARIANTS_EACH
    return BatchCost(time, calls, way, frozenset())

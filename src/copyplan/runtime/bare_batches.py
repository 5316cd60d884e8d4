"""Running tables of copies as batches, without a graph. Nothing checks the tables."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from copyplan.codegen import abi
from copyplan.codegen.cost_formulas import profile_table
from copyplan.codegen.support_units import INTERFACE
from copyplan.cost.model import Route
from copyplan.cost.profile import DeviceProfile
from copyplan.runtime.handle import Export, Handle
from copyplan.runtime.targets import support_backend

_BY_FASTEST = 5
"""`kByFastest` of support/copy/table.h."""


class Row(NamedTuple):
    """A copy. An end is a slot and an offset, and an axis an extent and two strides; all count bytes."""

    src: tuple[int, int]
    dst: tuple[int, int]
    run: int
    axes: Sequence[tuple[int, int, int]] = ()


class _Table(ctypes.Structure):
    _fields_ = (
        ("words", ctypes.POINTER(ctypes.c_int64)),
        ("size", ctypes.c_int64),
        ("bases", ctypes.POINTER(ctypes.c_void_p)),
        ("slots", ctypes.c_int64),
    )


class BareBatches:
    """A handle of the support code that chooses by `profile`."""

    def __init__(self, target: str, profile: DeviceProfile, options: Mapping[int, int] | None = None) -> None:
        loaded = support_backend(target).load()
        self._exports = {each.role: Export(loaded.library, each) for each in abi.functions(INTERFACE)}
        self._run: Any = loaded.library["copyplan_bare_batch"]
        coefficients = profile_table(profile)
        self._profile = (ctypes.c_double * len(coefficients))(*coefficients)
        address = ctypes.c_void_p()
        self._require(self._exports["create"](ctypes.byref(address), loaded.image))
        self._handle = Handle(
            address.value or 0, self._exports["destroy"], self._exports["captured"], loaded.image
        )
        for option, value in (options or {}).items():
            self._require(self._exports["configure"](self._handle.address, option, value))

    def bind(
        self,
        route: Route,
        rows: Iterable[Row],
        bases: Sequence[int],
        *,
        zero_copy: bool = True,
        stream: int | None = None,
    ) -> Callable[[], None]:
        """A call of the batch. Without a stream, it also waits."""
        words: list[int] = []
        for src, dst, run, axes in rows:
            words += (get_args(Route).index(route), _BY_FASTEST, 0, *src, *dst, run, len(axes))
            words += (word for axis in axes for word in axis)
        arrays = (ctypes.c_int64 * len(words))(*words), (ctypes.c_void_p * len(bases))(*bases)
        table = ctypes.pointer(_Table(arrays[0], len(words), arrays[1], len(bases)))
        handle, on, wait = (
            ctypes.c_void_p(self._handle.address),
            ctypes.c_void_p(stream),
            self._exports["wait"],
        )

        def call() -> None:
            status = self._run(handle, table, zero_copy, self._profile, on)
            self._require(status or (stream is None and wait.call(handle, on)))

        return call

    def _require(self, status: int) -> None:
        if status:
            raise RuntimeError(self._exports["error_message"]().decode(errors="replace"))

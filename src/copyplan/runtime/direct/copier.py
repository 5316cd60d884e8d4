"""Sending pairs of arrays to NumPy, or to the support code on their devices."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import Side
from copyplan.runtime import array_reader, streams
from copyplan.runtime.arrays import ArrayView, producers, view_of
from copyplan.runtime.build.toolchain import gpu_available
from copyplan.runtime.conversion import converted
from copyplan.runtime.direct import refusals
from copyplan.runtime.direct.refusals import is_empty, pairs_of, refusal

if TYPE_CHECKING:
    from copyplan.runtime.direct.engine import Engine


_HOST_CHUNK = 1 << 16
"""The elements that NumPy converts at a time, so that its temporaries stay in the cache."""


def _copy_on_host(dst: ArrayView, src: ArrayView) -> None:
    to, start = refusals.opaque(dst, src)
    if dst.dtype == src.dtype:
        return np.copyto(to, start)
    chunks = np.nditer(
        [to, start], ["external_loop", "buffered"], [["writeonly"], ["readonly"]], buffersize=_HOST_CHUNK
    )
    with chunks:
        for written, read in chunks:
            written[...] = converted(read, DTYPES[src.dtype], DTYPES[dst.dtype]).view(written.dtype)


class Copier:
    """Direct copies on one target. Under `sim`, the simulator must have been lent the arrays' memory."""

    def __init__(self, target: str, allocate: Callable[..., Any] = np.empty) -> None:
        """`allocate` makes the host arrays through which a copy between two devices goes."""
        self._target, self._allocate = target, allocate
        self._engines: dict[int, Engine] = {}
        self._making = threading.Lock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_making", threading.Lock()))
        self._by_homes: dict[int, tuple[Engine, streams.Producer] | None] = {}
        self._read: Callable[[tuple[Any, ...]], array_reader.Reading | None] | None = None

    def copy_many(self, pairs: Iterable[tuple[Any, Any]], stream: Any, convert: bool = False) -> None:
        """As `copyplan.copy_many`."""
        is_list = isinstance(pairs, Iterable) and not hasattr(pairs, "shape")
        listed: list[Any] = list(pairs) if is_list else [pairs]
        # An array of two rows would unpack as a pair.
        sequences = all(issubclass(kind, tuple | list) for kind in set(map(type, listed)))
        if not sequences or set(map(len, listed)) - {2}:
            message, help = "`pairs` is no list of pairs", "write copy_many([(dst, src), ...])"
            raise refusal("invalid-argument", message, help)
        self.copy(tuple(chain.from_iterable(listed)), stream, convert)

    def copy(self, arrays: tuple[Any, ...], stream: Any, convert: bool = False) -> None:
        """Do the copies. `arrays` has the destination and the source of each."""
        convert = bool(convert)
        try:
            chosen = None if stream is None else streams.stream_handle(stream)
        except TypeError:
            raise refusal("invalid-argument", *streams.no_stream(stream)) from None
        if self._read and (reading := self._read(arrays)):
            addresses, layouts, homes = reading
            if homes not in self._by_homes:
                self._by_homes[homes] = self._on_one_device(homes)
            if found := self._by_homes[homes]:
                engine, current_stream = found
                if status := engine.run(addresses, layouts, convert, chosen, current_stream):
                    raise engine.error(status, lambda: refusals.views_of(arrays, chosen), convert)
                return
        views = refusals.views_of(arrays, chosen)
        queues = chosen is not None and (self._target == "sim" or bool(self._engines) or gpu_available())
        if queues or any(view.producer and not is_empty(view) for view in views):
            return self._copy_views(views, convert, chosen)
        refusals.check(views, convert)
        for dst, src in pairs_of(views):
            if not is_empty(dst):
                _copy_on_host(dst, src)

    def _on_one_device(self, homes: int) -> tuple[Engine, streams.Producer] | None:
        devices = array_reader.devices_of(homes)
        if len(devices) != 1:
            return None
        engine = self._engine(*devices)
        return engine, engine.joined(array_reader.producers_of(homes))

    def _copy_views(self, views: Sequence[ArrayView], convert: bool, chosen: int | None) -> None:
        if not self._engines:  # A mistake should not have to wait for the build.
            refusals.check(views, convert)
        device_of = self._engine(None).device_of
        devices = [
            device_of(view.address) if view.side is Side.DEVICE and not is_empty(view) else None
            for view in views
        ]
        used = sorted({device for device in devices if device is not None}) or [device_of(0, chosen)]
        if len(used) == 1:
            return self._run(used[0], views, convert, chosen)
        refusals.check(views, convert)
        if chosen is not None:
            message = f"the arrays are on GPUs {', '.join(map(str, used))}, and a stream belongs to one"
            raise refusal("wrong-side-access", message, "leave `stream` out, or make a call for each GPU")
        for device, steps in groupby(self._steps(views, devices), key=lambda step: step[0]):
            self._run(
                used[0] if device is None else device,
                [end for _, pair in steps for end in pair],
                convert,
                None,
            )

    def _run(self, device: int, views: Sequence[ArrayView], convert: bool, chosen: int | None) -> None:
        engine = self._engine(device)
        current_stream = engine.joined(producers(view for view in views if not is_empty(view)))
        if status := engine.run(*array_reader.described(views), convert, chosen, current_stream):
            raise engine.error(status, lambda: views, convert)

    def _engine(self, device: int | None) -> Engine:
        """That of a device; with None, any."""
        with self._making:
            if device is None and self._engines:
                device = min(self._engines)
            if device is None or device not in self._engines:
                from copyplan.runtime.direct.engine import Engine

                made = Engine(self._target, device)
                device, self._read = made.device, array_reader.reader().read
                self._engines[device] = made
            return self._engines[device]

    def _steps(
        self, views: Sequence[ArrayView], devices: Sequence[int | None]
    ) -> Iterator[tuple[int | None, tuple[ArrayView, ArrayView]]]:
        """Each pair with its device. One between two devices becomes two, by way of the host."""
        for (dst, src), to, start in zip(pairs_of(views), devices[::2], devices[1::2], strict=True):
            if to is None or start is None or to == start:
                yield start if to is None else to, (dst, src)
            else:
                relay = view_of(self._allocate(src.shape, f"V{src.itemsize}"))._replace(dtype=src.dtype)
                yield start, (relay, src)
                yield to, (dst, relay)

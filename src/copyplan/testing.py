"""Tests for your own graphs: snapshots of the generated code, and a comparison with NumPy."""

from __future__ import annotations

import difflib
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from copyplan.verification import verify

if TYPE_CHECKING:
    from copyplan.codegen.emit import Code
    from copyplan.graph.graph import Graph

__all__ = ["assert_matches_reference", "assert_matches_snapshot", "code_extension"]

_SUPPORT = re.compile(
    r"(?:^// begin copyplan support: (.+)\n(?s:.*?)^// end copyplan support: \1\n)+", re.MULTILINE
)


def assert_matches_reference(
    graph: Graph,
    symbols: Mapping[str, int] | Sequence[Mapping[str, int]] | None = None,
    *,
    policy: str = "rules",
    target: str = "sim",
    reference: Graph | None = None,
    **options: Any,
) -> None:
    """Assert that a graph's generated code leaves the same bytes as NumPy, as `copyplan verify` does.

    It warns if some bytes cannot be compared, as where a transient is read before it is written, and
    if a copy moved nothing in any run, unless it is empty at all values and others did move something.

    Args:
        graph: The graph. Each copy of a DaCe graph runs by itself.
        symbols: One binding, which is tried both compiled in and passed at call time; or a list of
            bindings, which share one compile. Values are picked for the symbols left out.
        policy: `rules` or `tuned`.
        target: `sim` or `cuda`.
        reference: A native graph with the same arguments, whose meaning is expected instead. Use it
            to test a pass that rewrites graphs.
        **options: `seed` for the data, and the other options of `copyplan.compile`, such as `profile`.

    Raises:
        AssertionError: A byte differs, the simulator found a violation, or there was nothing to run.
            Or no result was compared, and not because the graph is empty at the given values.
        CopyPlanError: The graph is refused at these values.
    """
    __tracebackhide__ = True
    report = verify(graph, symbols, policy=policy, target=target, reference=reference, **options)
    if not report.ok or not report.runs:
        raise AssertionError(str(report))
    if report.warns:
        warnings.warn(str(report), stacklevel=2)


def assert_matches_snapshot(code: Code, snapshot: Any, *, fold_support: bool = True) -> None:
    """Assert that the three generated files equal their snapshots, a `.cu`, a `.cpp` and a `.h` file.

    Args:
        code: What `copyplan.emit` returned.
        snapshot: syrupy's fixture. `pytest --snapshot-update` writes the files.
        fold_support: As for `code_extension`.
    """
    __tracebackhide__ = True
    differences = []
    for part, suffix in ("device", "cu"), ("host", "cpp"), ("header", "h"):
        stored = snapshot.use_extension(code_extension(suffix, fold_support=fold_support))
        if getattr(code, part) != stored(name=part):
            differences += [f"the {part} code differs from its snapshot:", *stored.get_assert_diff()]
    if differences:
        raise AssertionError(
            "\n".join([*differences, "if the change is wanted, run pytest --snapshot-update"])
        )


@cache
def code_extension(suffix: str = "cu", *, fold_support: bool = True) -> type[Any]:
    """A syrupy extension that stores each snapshot as one source file.

    Args:
        suffix: `cu`, `cpp` or `h`.
        fold_support: Store copyplan's fixed support code as one line.
    """
    from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

    class CodeExtension(SingleFileSnapshotExtension):
        file_extension = suffix
        _write_mode = WriteMode.TEXT

        def serialize(self, data: Any, **options: Any) -> str:
            return _SUPPORT.sub("// copyplan support\n", str(data)) if fold_support else str(data)

        def diff_lines(self, serialized_data: Any, snapshot_data: Any) -> Iterator[str]:
            old, new = snapshot_data.splitlines(), serialized_data.splitlines()
            return difflib.unified_diff(old, new, "snapshot", "generated", lineterm="")

    return CodeExtension

"""The text of subsets, map ranges and assumptions in native graphs, read and written."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping, Sequence
from functools import lru_cache

from copyplan.graph.problems import NotationError
from copyplan.model.data import Assumption
from copyplan.model.nodes import Access, Array, Indices
from copyplan.suggest import did_you_mean, excerpt
from copyplan.symbolic import ONE, ZERO, Expr, ExprError, Facts, Range, as_expr, maximum, minimum
from copyplan.symbolic.parser import parse_expr

EXPRESSION_HELP = "use integers, symbols, + - * // %, ** with a literal exponent, min(...) and max(...)"
ONE_INDEX_ARRAY_HELP = (
    "use one index array for each end: put the copy in a map, or combine the indices beforehand"
)
_BEFORE_FIRST = as_expr(-1)
_COMPARISON = re.compile(r"([<>=!]=|[<>=])")


def read_expression(text: str) -> Expr:
    """Parse an expression. Like every function here, raises `NotationError`."""
    try:
        return parse_expr(text)
    except ExprError as error:
        raise NotationError(f"cannot read {excerpt(text.strip())}: {error}", EXPRESSION_HELP) from None


def _split(text: str, separator: str) -> list[str]:
    """Split at the separators outside parentheses and brackets."""
    pieces = text.split(separator)
    if "(" not in text and "[" not in text:
        return pieces
    parts, start, depth = [], 0, 0
    for end, piece in enumerate(pieces, 1):
        depth += piece.count("(") + piece.count("[") - piece.count(")") - piece.count("]")
        if depth <= 0 or end == len(pieces):
            parts.append(separator.join(pieces[start:end]))
            start = end
    return parts


def _read_slice(text: str) -> tuple[Expr | None, Expr | None, Expr]:
    parts = text.split(":")
    if len(parts) > 3:
        raise NotationError(f"{excerpt(text.strip())} has more than three parts", "write start:stop:step")
    start, stop, step = (read_expression(part) if part.strip() else None for part in [*parts, ""][:3])
    return start, stop, ONE if step is None else step


def split_access(text: str, names: Container[str]) -> tuple[str, str]:
    """The array's name and the text between the brackets. A name may itself hold brackets or spaces."""
    if text in names:
        return text, ""
    name, bracket, rest = text.rpartition("[")
    while bracket and rest.count("]") > rest.count("[") + 1:
        name, bracket, inner = name.rpartition("[")
        rest = f"{inner}[{rest}"
    rest = rest.rstrip()
    if not bracket or not rest.endswith("]"):
        name, rest = text, "]"
    if name not in names:
        name = name.strip()
        if name not in names and ("[" in name or "]" in name):
            raise NotationError(
                f"{excerpt(text)} is neither an array nor an array with one subset",
                "put all the axes in one pair of brackets, as in `a[0:N, 2]`",
            )
    return name, rest[:-1]


def _items(text: str, array: Array) -> list[str]:
    """The text for each axis of the array."""
    items = [item.strip() for item in _split(text, ",")]
    if items[-1] == "" or items == ["()"]:
        items.pop()
    if items.count("...") > 1:
        raise NotationError(f"{excerpt(text)} has more than one `...`", "write `:` for each whole axis")
    gap = items.index("...") if "..." in items else len(items)
    before, after = items[:gap], items[gap + 1 :]
    rank, given = len(array.shape), len(before) + len(after)
    if given > rank:
        raise NotationError(
            f"the subset {excerpt(text)} has {given} {'axis' if given == 1 else 'axes'}, "
            f"but {excerpt(array.name)} has {rank}",
            "give at most one index or slice for each axis" if rank else "write the bare name",
        )
    return [*before, *[":"] * (rank - given), *after]


def _index_array(item: str, arrays: Mapping[str, Array]) -> tuple[Array, str] | None:
    """The index array that an item names, and its subset. No expression has brackets or an array's name."""
    if item.endswith("]"):
        name, subset = split_access(item, arrays)
        if name not in arrays:
            help = f'{did_you_mean(name, arrays)}declare it in "arrays"'
            raise NotationError(f"unknown index array {excerpt(name)}", help)
        return arrays[name], subset
    return (arrays[item], "") if item in arrays and item.isidentifier() else None


def read_subset(text: str, array: Array, facts: Facts, arrays: Mapping[str, Array]) -> Access:
    """Resolve NumPy-style slices to plain ranges. `facts` tell which way a symbolic step leads."""
    items, indices = _items(text, array), None
    for axis, item in enumerate(items):
        if found := _index_array(item, arrays):
            entries = None if indices or "[" in found[1] else read_subset(found[1], found[0], facts, arrays)
            if entries is None or entries.indices:
                raise NotationError(
                    f"the subset {excerpt(text)} has more than one index array", ONE_INDEX_ARRAY_HELP
                )
            indices, items[axis] = Indices(axis, entries), ":"
    axes = zip(items, array.shape, strict=True)
    try:
        return Access(array.name, tuple(_read_axis(item, extent, facts) for item, extent in axes), indices)
    except ExprError as error:
        raise NotationError(f"cannot use the subset {excerpt(text)}: {error}", "simplify it") from None


def _axes_kept(text: str, arrays: Mapping[str, Array]) -> list[int]:
    """The array's axes that NumPy would keep in a subset: all but those with a plain index."""

    def kept(items: Sequence[str]) -> list[int]:
        found = ((item, _index_array(item, arrays)) for item in items)
        keeps = (kept(_items(by[1], by[0])) if by else ":" in item for item, by in found)
        return [axis for axis, stays in enumerate(keeps) if stays]

    name, subset = split_access(text, arrays)
    return kept(_items(subset, arrays[name]))


def read_axes(
    axes: Sequence[int], text: str, access: Access, arrays: Mapping[str, Array]
) -> tuple[int, ...] | None:
    """`Copy.axes` for a file's `axes` over the source `text`; None if no axis moves. Single indices stay."""
    kept = _axes_kept(text, arrays)
    if sorted(axis + len(kept) if axis < 0 else axis for axis in axes) != list(range(len(kept))):
        count = f"{len(kept)} {'axis' if len(kept) == 1 else 'axes'}"
        raise NotationError(
            f"the axes {excerpt(str(list(axes)))} are no permutation of the {count} of {excerpt(text)}",
            f"list each number below {len(kept)} once; a plain index gives no axis, and a slice gives one",
        )
    moved = [kept[axis] for axis in axes if not _is_single(access, kept[axis])]
    sources = dict(zip(sorted(moved), moved, strict=True))
    return None if moved == sorted(moved) else tuple(sources.get(at, at) for at in range(len(access.ranges)))


def _is_single(access: Access, axis: int) -> bool:
    ranges = access.indices.entries.ranges if access.indices and access.indices.axis == axis else None
    return all(part == Range.at(part.start) for part in ([access.ranges[axis]] if ranges is None else ranges))


def write_axes(axes: Sequence[int], text: str, arrays: Mapping[str, Array]) -> list[int]:
    """The `axes` of a file whose source is `text`."""
    kept = _axes_kept(text, arrays)
    return [kept.index(axis) for axis in axes if axis in kept]


@lru_cache(maxsize=1 << 14)
def _read_axis(text: str, extent: Expr, facts: Facts) -> Range:
    if ":" not in text:
        return Range.at(_from_start(read_expression(text), extent))
    start, stop, step = _read_slice(text)
    if start is not None and stop is not None:
        return Range(_from_start(start, extent), _from_start(stop, extent), step)
    first, end = _omitted_ends(step, extent, facts)
    return Range(
        first if start is None else _from_start(start, extent),
        end if stop is None else _from_start(stop, extent),
        step,
    )


def _from_start(index: Expr, extent: Expr) -> Expr:
    return index + extent if index.value is not None and index.value < 0 else index


def _omitted_ends(step: Expr, extent: Expr, facts: Facts) -> tuple[Expr, Expr]:
    if facts.proves(step):
        return ZERO, extent
    if facts.proves(-step):
        return extent - 1, _BEFORE_FIRST
    backwards = minimum(maximum(-step, 0), 1)  # 1 for a negative step, else 0.
    return backwards * (extent - 1), extent - backwards * (extent + 1)


def read_map_range(text: str) -> Range:
    """Parse `start:stop` or `start:stop:step`. There is no end to count from."""
    if ":" not in text:
        stop_text = text.strip() or "N"
        raise NotationError(
            f"{excerpt(text)} is no range", f"write start:stop, as in {excerpt('0:' + stop_text)}"
        )
    start, stop, step = _read_slice(text)
    if stop is None or (start is None and (step.value or 0) < 1):
        raise NotationError(
            f"the range {excerpt(text)} has no {'stop' if stop is None else 'start'}",
            "write both ends, as in `0:N`, or `N-1:-1:-1` to count down to 0",
        )
    return Range(ZERO if start is None else start, stop, step)


def read_assumption(text: str) -> Assumption:
    """Parse a comparison, or a chain of them such as `0 < W <= P`."""
    parts = _COMPARISON.split(text)
    operators = parts[1::2]
    if not operators or {"=", "!="} & set(operators):
        raise NotationError(
            f"the assumption {excerpt(text)} is not a comparison that copyplan can use",
            "compare expressions with >=, >, <=, < or ==, as in `P >= W`",
        )
    sides = [read_expression(part) for part in parts[::2]]
    nonnegative: list[Expr] = []
    for left, operator, right in zip(sides, operators, sides[1:], strict=False):
        gap = right - left if operator.startswith("<") else left - right
        nonnegative += [gap, -gap] if operator == "==" else [gap if operator.endswith("=") else gap - 1]
    return Assumption(text.strip(), tuple(nonnegative))


def write_access(access: Access, arrays: Mapping[str, Array]) -> str:
    """The text that `split_access` and `read_subset` turn back into `access`."""
    array = arrays[access.array]
    if access == Access.whole(array):
        return array.name
    axes = [_write_axis(axis, extent) for axis, extent in zip(access.ranges, array.shape, strict=True)]
    if access.indices:
        entries = write_access(access.indices.entries, arrays)
        is_bare = entries in arrays and not entries.isidentifier()
        axes[access.indices.axis] = f"{entries}[...]" if is_bare else entries
    text = f"{array.name}[{', '.join(axes)}]"
    while text in arrays:
        text += " "
    return text


def _write_axis(axis: Range, extent: Expr) -> str:
    if axis == Range.at(axis.start) and not (axis.start == 0 and extent == 1):
        return _write_index(axis.start, extent)
    first: Expr | None = None
    end: Expr | None = None
    if axis.step.value is not None:
        first, end = _omitted_ends(axis.step, extent, Facts())
    elif extent.value is None and axis.stop == _BEFORE_FIRST:
        first, end = extent - 1, _BEFORE_FIRST
    start = "" if axis.start == first else _write_index(axis.start, extent)
    stop = "" if axis.stop == end else _write_index(axis.stop, extent)
    return f"{start}:{stop}" if axis.step == 1 else f"{start}:{stop}:{axis.step}"


def _write_index(index: Expr, extent: Expr) -> str:
    from_end = (index - extent).value
    negative = index.value is not None and index.value < 0
    if from_end is not None and from_end < 0 and (negative or index.value is None):
        return str(from_end)
    if negative:
        raise NotationError(
            f"the index {index} cannot be written: in a file it would count from the end",
            "keep the subset inside the array",
        )
    return str(index)


def write_map_range(values: Range) -> str:
    """The text that `read_map_range` turns back into `values`."""
    return f"{values.start}:{values.stop}" + ("" if values.step == 1 else f":{values.step}")

"""The keys and value types of the native file, as pydantic models.

Each array and node is validated by itself, so that one fault does not hide the next. The models'
docstrings and descriptions are what editors show.
"""

from __future__ import annotations

import difflib
import json
import math
import numbers
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SkipValidation,
    ValidationError,
    WithJsonSchema,
)

from copyplan.graph.problems import NotationError, Place, Problem
from copyplan.model.dtypes import DTYPES
from copyplan.model.nodes import Schedule, Storage
from copyplan.model.values import FillValue, Real
from copyplan.suggest import did_you_mean, excerpt, nearest

FORMAT_VERSION = 2
"""The newest version of the file format. Each version holds all of the one before."""
_PREFIX = re.compile(r"(?:(?:dace|dtypes|numpy|np|torch|storagetype|storage|scheduletype|schedule)\.)*")
_MANAGED = re.compile("managed|unified|uvm")


def describe(value: object) -> str:
    """A JSON value as messages name it."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return (
        f"the text {excerpt(value)}" if isinstance(value, str) else excerpt(json.dumps(value, default=repr))
    )


def _expression_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise NotationError(
            f"expected an integer or an expression, found {describe(value)}", 'write one like 64 or "N + 2"'
        )
    return str(value)


_NOT_FINITE: dict[str, Real] = {"nan": "nan", "inf": "inf", "-inf": "-inf"}


def _unquoted(value: object) -> object:
    """The number or boolean that a text spells; anything else as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            if isinstance(spelt := json.loads(value.strip().lower().removeprefix("+")), int | float):
                return spelt
    return value


def _whole(value: object) -> object:
    number = _unquoted(value)
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _real(written: object) -> Real:
    value = _unquoted(written)
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, float | str):
        name = str(value).strip().lower().removeprefix("+").removesuffix("inity")
        if name in _NOT_FINITE:
            return _NOT_FINITE[name]
    raise NotationError(
        f"expected a value to fill with, found {describe(value)}",
        'write a number such as 0.5, true, false, "nan", "inf", "-inf", or [re, im]',
    )


def _fill_value(value: object) -> FillValue:
    if isinstance(value, list) and len(value) == 2:
        return _real(value[0]), _real(value[1])
    return _real(value)


def _one_of(what: str, options: Iterable[str]) -> AfterValidator:
    """Accept a name in any case, and with a prefix such as `StorageType.`."""
    folded = {option.lower(): str(option) for option in options}

    def canonical(text: str) -> str:
        name = _PREFIX.sub("", text.strip().lower(), count=1)
        if name not in folded:
            hint = _hint(name, folded.values())
            raise NotationError(
                f"unknown {what} {excerpt(text)}", f"{hint}use one of {', '.join(folded.values())}"
            )
        return folded[name]

    return AfterValidator(canonical)


def _hint(name: str, options: Collection[str]) -> str:
    """A suggestion that does not rest on a shared prefix such as `GPU_`: another memory is no respelling."""
    if Storage.GPU_Global in options and _MANAGED.search(name):
        return "copyplan allocates no managed memory; declare a managed argument as GPU_Global, or "
    word = name.partition("_")[2][:100]

    def is_near(option: str) -> bool:
        other = option.lower().partition("_")[2]
        return not (word and other) or difflib.SequenceMatcher(None, word, other).ratio() >= 0.75

    return did_you_mean(name, filter(is_near, options))


def _listed(options: Iterable[str]) -> WithJsonSchema:
    return WithJsonSchema({"enum": [str(option) for option in options]})


Expression = Annotated[
    str, BeforeValidator(_expression_text), WithJsonSchema({"type": ["integer", "string"]})
]
_REAL_SCHEMA = {"anyOf": [{"type": ["number", "boolean"]}, {"enum": list(_NOT_FINITE)}]}
_COMPLEX_SCHEMA = {"type": "array", "items": _REAL_SCHEMA, "minItems": 2, "maxItems": 2}
Value = Annotated[
    FillValue, PlainValidator(_fill_value), WithJsonSchema({"anyOf": [_REAL_SCHEMA, _COMPLEX_SCHEMA]})
]
Axis = Annotated[int, BeforeValidator(_whole)]
RangeText = Annotated[Expression, WithJsonSchema({"type": "string"})]
DTypeName = Annotated[str, _one_of("dtype", DTYPES), _listed(DTYPES)]
StorageName = Annotated[str, _one_of("storage", Storage), _listed(Storage)]
ScheduleName = Annotated[str, _one_of("schedule", Schedule), _listed(Schedule)]
OrderName = Annotated[str, _one_of("order", "CF"), _listed("CF")]


class StrictModel(BaseModel):
    """An object of the file."""

    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class ArrayEntry(StrictModel):
    """An array: an argument of the program, unless it is transient."""

    dtype: DTypeName = Field(description="The element type.")
    shape: list[Expression] = Field(description="The extent of each axis; [] for a scalar.")
    storage: StorageName = Field("Default", description="The memory that holds the array.")
    layout: OrderName | None = Field(None, description="C (the default) is row-major, F column-major.")
    strides: list[Expression] | None = Field(None, description="Strides in elements, in place of a layout.")
    transient: bool = Field(False, strict=False, description="Whether the generated code allocates it.")


class CopyEntry(StrictModel):
    """Copies a subset of an array to a subset of an array."""

    name: str = Field(alias="copy", description="The copy's name.")
    src: str = Field(description="What is read: an array, or NumPy slices of one, such as a[1:-1, ids].")
    dst: str = Field(description="What is written.")
    reshape: OrderName | None = Field(None, description="Pair the elements by position in this order.")
    implementation: str | None = Field(None, description="Force an implementation, such as MemcpyCUDA2D.")
    axes: list[Axis] | None = Field(
        None, description="Permute the source as numpy.transpose does. Version 2."
    )
    convert: bool = Field(False, strict=False, description="Allow different dtypes. Version 2.")


class FillEntry(StrictModel):
    """Sets every element of a subset of an array. Version 2."""

    name: str = Field(alias="fill", description="The fill's name.")
    dst: str = Field(description="What is written: an array, or NumPy slices of one.")
    value: Value = Field(description="A number, a boolean, nan, inf, -inf, or [re, im].")
    implementation: str | None = Field(None, description="Force an implementation, such as MappedTasklet.")


class TaskletEntry(StrictModel):
    """Runs C++ statements on single elements."""

    name: str = Field(alias="tasklet", description="The tasklet's name.")
    inputs: dict[str, str] = Field({}, description="The element that each input variable is read from.")
    outputs: dict[str, str] = Field({}, description="The element that each output variable is written to.")
    code: str = Field(description="C++ statements over the inputs and outputs.")


class MapEntry(StrictModel):
    """Runs its body once for each value of its parameters."""

    name: str = Field(alias="map", description="The map's name.")
    schedule: ScheduleName = Field("Sequential", description="How the iterations run.")
    range: dict[str, RangeText] = Field(description="start:stop[:step] for each parameter, outermost first.")
    body: list[SkipValidation[NodeEntry]] = Field(description="Nodes in order.")


NodeEntry = CopyEntry | FillEntry | TaskletEntry | MapEntry


class GraphEntry(StrictModel):
    """A copyplan graph."""

    schema_address: str | None = Field(None, alias="$schema", description="For editors; not read.")
    copyplan: Annotated[Expression, WithJsonSchema({"enum": list(range(1, FORMAT_VERSION + 1))})] = Field(
        description="The version of the file format."
    )
    name: str = Field("graph", description="Names the generated files and functions.")
    symbols: list[str] = Field([], description="Non-negative integers that are bound at call time.")
    assume: list[str] = Field([], description="Comparisons that hold, such as P >= W; checked at call time.")
    disjoint: list[list[str]] = Field([], description="Pairs of arguments that share no memory; checked too.")
    arrays: dict[str, SkipValidation[ArrayEntry]] = Field(description="The arrays by name.")
    body: list[SkipValidation[NodeEntry]] = Field(description="Nodes in order.")


def json_schema() -> dict[str, Any]:
    """The JSON Schema of the native file, with the canonical spellings."""
    schema = GraphEntry.model_json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "copyplan graph"}


class _Required(NamedTuple):
    """A key that must be there: a value to go on with if it is not, and an example for the `help`."""

    stand_in: object
    example: str


_REQUIRED = {
    "copyplan": _Required(FORMAT_VERSION, str(FORMAT_VERSION)),
    "arrays": _Required({}, '{"a": {"dtype": "float64", "shape": [8]}}'),
    "body": _Required([], '[{"copy": "upload", "src": "a", "dst": "b"}]'),
    "dtype": _Required("uint8", '"float64"'),
    "shape": _Required([], '["N", 4]'),
    "copy": _Required("", '"upload"'),
    "fill": _Required("", '"clear"'),
    "value": _Required(0, "0"),
    "src": _Required("", '"a[0:N]"'),
    "dst": _Required("", '"b[0:N]"'),
    "tasklet": _Required("", '"add"'),
    "code": _Required("", '"y = x + 1;"'),
    "map": _Required("", '"rows"'),
    "range": _Required({}, '{"i": "0:N"}'),
}
_EXPECTED = {
    "string_type": ("text", "put it in double quotes"),
    "int_type": ("an integer", "write a whole number, such as 2"),
    "list_type": ("a list", "write it as [...]"),
    "dict_type": ("an object", 'write it as {"name": ...}'),
    "bool_type": ("true or false", "write true or false"),
    "bool_parsing": ("true or false", "write true or false"),
}

AnyEntry = TypeVar("AnyEntry", bound=StrictModel)


def _keys(model: type[StrictModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def read_entry(
    model: type[AnyEntry], raw: Mapping[str, object], place: Place, problems: list[Problem]
) -> tuple[AnyEntry, frozenset[str]]:
    """Validate one object and add its faults to `problems`.

    Returns the entry and the keys that were faulty or misspelt, whose values in it mean nothing.
    """
    try:
        return model.model_validate(raw), frozenset()
    except ValidationError as failure:
        errors = sorted(failure.errors(), key=lambda error: [(isinstance(p, str), p) for p in error["loc"]])
    absent = [key for key in _keys(model) if key not in raw]
    unknown = [str(error["loc"][0]) for error in errors if error["type"] == "extra_forbidden"]
    misspelt = {meant for key in unknown if (meant := nearest(key, absent))}
    for error in errors:
        if error["type"] != "missing" or error["loc"][0] not in misspelt:
            problems.append(_problem(error, model, absent, place))
    faulty = frozenset(misspelt).union(str(error["loc"][0]) for error in errors if error["loc"])
    kept = {key: _REQUIRED[key].stand_in for key in _keys(model) if key in _REQUIRED}
    kept |= {key: raw[key] for key in _keys(model) if key in raw and key not in faulty}
    return model.model_validate(kept), faulty


def _problem(error: Mapping[str, Any], model: type[StrictModel], absent: list[str], place: Place) -> Problem:
    key = str(error["loc"][0])
    part = place
    for step in error["loc"]:
        part /= step
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, NotationError):
        return Problem(part, cause.message, cause.help)
    if error["type"] == "missing":
        return Problem(
            place, f"the key `{key}` is missing", f'add it, as in "{key}": {_REQUIRED[key].example}'
        )
    if error["type"] == "extra_forbidden":
        keys = ", ".join(known for known in _keys(model) if known != "$schema")
        help = f"{did_you_mean(key, absent)}the keys here are {keys}"
        return Problem(place.key(key), f"unknown key {excerpt(key)}", help)
    expected, help = _EXPECTED.get(error["type"], ("another value", error["msg"]))
    if key in _REQUIRED and len(error["loc"]) == 1:
        help = f'write it as in "{key}": {_REQUIRED[key].example}'
    return Problem(part, f"expected {expected} in {excerpt(key)}, found {describe(error['input'])}", help)

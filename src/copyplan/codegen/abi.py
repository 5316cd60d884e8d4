"""The one description of a program's C interface.

The header, the host code's prototypes, copyplan's own ctypes calls and the stand-alone bindings are
all spelled from it.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from copyplan.analysis.placement import Memory
from copyplan.codegen import names
from copyplan.codegen.nesting import described

if TYPE_CHECKING:
    from copyplan.ir.signature import ArrayParameter, EntryPoint, Interface

Role: TypeAlias = Literal[
    "create",
    "destroy",
    "configure",
    "wait",
    "captured",
    "error_message",
    "error_pointer",
    "entry",
    "packed",
    "reserve",
    "reserve_packed",
]


class Status(NamedTuple):
    """A value that the functions return. `code` is the diagnostic that it stands for."""

    value: int
    code: str
    meaning: str
    help: str

    @property
    def constant(self) -> str:
        """The name in the header and the bindings."""
        return "COPYPLAN_" + self.code.upper().replace("-", "_")

    @property
    def is_refusal(self) -> bool:
        """Whether a call that returns it has changed nothing."""
        return 1 <= self.value <= 6 or self.code == "not-capturable"


STATUSES = (
    Status(0, "ok", "success", ""),
    Status(
        1,
        "out-of-bounds",
        "a subset reaches outside its array",
        "pass symbol values that keep the subset inside the array, or correct the subset",
    ),
    Status(
        2,
        "shape-mismatch",
        "the ends of a copy differ in size",
        "pass symbol values that give both ends the same extents, or correct a subset",
    ),
    Status(
        3,
        "overlap",
        "a copy would write an element twice, or one that it reads",
        "pass arrays that share no memory and strides that keep elements apart, or copy through a transient",
    ),
    Status(
        4,
        "wrong-side-access",
        "an array or stream is on another GPU, or a kernel would address host memory that is not pinned",
        "pin all of a host array, with cupyx.empty_pinned, Tensor.pin_memory or cudaHostAlloc; "
        "for another GPU, compile a program of its own and make that GPU current for the first call",
    ),
    Status(
        5,
        "invalid-graph",
        "a negative symbol, a failed assumption, a zero step or divisor, or an integer overflow",
        "pass symbol values that meet the graph's assumptions and keep its sizes within 64 bits",
    ),
    Status(
        6,
        "invalid-argument",
        "a null handle or array, a bad option, or a misaligned array of a kernel or tasklet",
        "pass a live handle, and arrays that are aligned to their element type",
    ),
    Status(
        7,
        "cuda-error",
        "a CUDA call failed",
        "check that the arrays and the stream are alive and on the current device; "
        "an earlier kernel's fault is reported here too",
    ),
    Status(
        8,
        "out-of-memory",
        "an allocation failed",
        "free some memory, or make the graph's transients smaller",
    ),
    Status(
        9,
        "wrong-architecture",
        "the image holds no code that this device can run",
        "compile for the device's architecture; the PTX fallback needs a driver as new as NVRTC",
    ),
    Status(
        10,
        "not-capturable",
        "the stream is capturing, and a CUDA graph cannot record the call",
        "pin the host arrays and keep host work outside the capture; "
        "compiling with capturable=True names each node that cannot be recorded",
    ),
)


class Option(NamedTuple):
    """A setting of a handle. `name` is also the keyword of `copyplan.compile`."""

    value: int
    name: str
    meaning: str

    @property
    def constant(self) -> str:
        """The name in the header and the bindings."""
        return "COPYPLAN_OPTION_" + self.name.upper()


OPTIONS = (
    Option(0, "threads", "host threads that pack and unpack; 0 is automatic"),
    Option(1, "pinned_scratch", "most bytes of pinned scratch memory"),
    Option(2, "device_scratch", "most bytes of device scratch memory"),
)


def option_values(**values: int | None) -> dict[Option, int]:
    """The options that are not None. Raises `ValueError` for one out of range."""
    options = {
        option: operator.index(value) for option in OPTIONS if (value := values[option.name]) is not None
    }
    for option, value in options.items():
        if not 0 <= value < 2**63:
            raise ValueError(f"{option.name} is {value}, and must be from 0 to 2**63 - 1")
    return options


class Type(NamedTuple):
    """A type in each language. `ctypes` names an attribute of that module, or is None for `void`."""

    c: str
    ctypes: str | None
    rust: str


VOID = Type("void", None, "()")
INT32 = Type("int32_t", "c_int32", "i32")
INT64 = Type("int64_t", "c_int64", "i64")
POINTER = Type("void*", "c_void_p", "*mut c_void")
CONST_POINTER = Type("const void*", "c_void_p", "*const c_void")
WORDS = Type("const int64_t*", "c_void_p", "*const i64")
TEXT = Type("const char*", "c_char_p", "*const c_char")


class Parameter(NamedTuple):
    """A parameter. `doc` may hold users' text, so it goes through `names.comment` when spelled."""

    name: str
    type: Type
    doc: str = ""


@dataclass(frozen=True)
class Function:
    """An exported function. `entry` is what it runs, or `packs` if it takes the arguments in one array."""

    role: Role
    name: str
    returns: Type
    parameters: tuple[Parameter, ...]
    doc: tuple[str, ...]
    entry: EntryPoint | None = None
    packs: EntryPoint | None = None

    def prototype(self) -> str:
        """The C declaration, with no linkage and no semicolon."""
        parameters = ", ".join(f"{parameter.type.c} {parameter.name}" for parameter in self.parameters)
        return f"{self.returns.c} {self.name}({parameters or 'void'})"

    def comment_lines(self) -> list[str]:
        """The documentation, harmless inside any comment."""
        described = [f"  {parameter.name}: {parameter.doc}" for parameter in self.parameters if parameter.doc]
        return [names.comment(line) for line in (*self.doc, *described)]


def title(interface: Interface) -> str:
    """The opening comment of the header and the bindings."""
    bound = "".join(f", {name}={value}" for name, value in sorted(interface.symbols.items()))
    return names.comment(f"The interface of `{interface.name}`{bound}. Generated by copyplan; do not edit.")


def handle_type(interface: Interface) -> str:
    """The name of the opaque struct."""
    return f"{names.prefix(interface.name)}_handle"


def functions(interface: Interface) -> tuple[Function, ...]:
    """Everything that the host code exports."""
    prefix, opaque = names.prefix(interface.name), handle_type(interface)
    handle = Parameter("handle", Type(f"{opaque}*", "c_void_p", f"*mut {opaque}"))
    result = Parameter(
        "handle",
        Type(f"{opaque}**", "c_void_p", f"*mut *mut {opaque}"),
        "receives the handle; NULL on failure",
    )
    image = Parameter(
        "image",
        CONST_POINTER,
        "a cubin or fatbin that outlives the handle; NULL if nvcc linked the kernels in",
    )
    stream = Parameter("stream", POINTER, "a cudaStream_t; NULL is the default stream")

    def fixed(role: Role, returns: Type, parameters: tuple[Parameter, ...], doc: str) -> Function:
        return Function(role, f"{prefix}_{role}", returns, parameters, (doc,))

    def entry_functions(entry: EntryPoint) -> tuple[Function, Function]:
        name, packed, what = "run", "run_packed", "the graph"
        if entry.runs == "copy":
            name, what = f"copy_{names.stem(entry.name)}", f"the copy `{entry.name}`"
        elif entry.runs != "graph":
            name, what = f"run_{names.stem(entry.name)}", f"the graph `{entry.name}`"
        if entry.runs != "graph":
            packed += f"_{names.stem(entry.name)}"
        doc = (
            f"Queues {what}. The results are complete once the stream is synchronised.",
            "An array is the address of its element at index 0. Strides count elements.",
        )
        parameters = (handle, *map(_array_parameter, entry.arrays), *_symbol_parameters(entry), stream)
        words = Parameter("words", WORDS, "the arrays' addresses, then the symbols, in the same order")
        same = (f"As {prefix}_{name}, with the arguments in one array.",)
        return (
            Function("entry", f"{prefix}_{name}", INT32, parameters, doc, entry),
            Function("packed", f"{prefix}_{packed}", INT32, (handle, words, stream), same, packs=entry),
        )

    def reserving(entry: EntryPoint) -> tuple[Function, Function]:
        words = Parameter("words", WORDS, "the symbols, in the same order")
        doc = "Allocates the transients of a call with these symbols. Their values are kept."
        packed = f"As {prefix}_reserve, with the symbols in one array."
        return (
            fixed("reserve_packed", INT32, (handle, words), packed),
            fixed("reserve", INT32, (handle, *_symbol_parameters(entry)), doc),
        )

    setting = (handle, Parameter("option", INT32), Parameter("value", INT64))
    return (
        fixed("create", INT32, (result, image), "Makes a handle, which owns the loaded kernels and scratch."),
        fixed(
            "destroy", VOID, (handle,), "Waits for work on the handle's memory, then frees it. Takes NULL."
        ),
        fixed("configure", INT32, setting, "Sets one COPYPLAN_OPTION value."),
        fixed(
            "wait",
            INT32,
            (handle, stream),
            "Synchronises the stream, and reports a bad index that work skipped. Refuses a capturing stream.",
        ),
        fixed("captured", INT64, (handle,), "1 if a CUDA graph has recorded a call, and may use the handle."),
        fixed("error_message", TEXT, (), "Describes this thread's last failure."),
        fixed("error_pointer", TEXT, (), "The JSON pointer of the node of this thread's last failure."),
        *(function for entry in interface.entries for function in entry_functions(entry)),
        *(function for entry in interface.entries if entry.runs == "graph" for function in reserving(entry)),
    )


def _symbol_parameters(entry: EntryPoint) -> list[Parameter]:
    return [Parameter(names.variable(name), INT64, f"the symbol `{name}`") for name in entry.symbols]


_PLACES = {Memory.PAGEABLE: "host memory", Memory.PINNED: "pinned host memory"}


def _array_parameter(parameter: ArrayParameter) -> Parameter:
    array = parameter.array
    shape, strides = (", ".join(map(described, sizes)) for sizes in (array.shape, array.strides))
    place = _PLACES.get(parameter.memory, "device memory")
    use = "written" if parameter.written else "not written"
    doc = f"`{array.name}`, {array.dtype.name}[{shape}], strides [{strides}], {place}, {use}"
    return Parameter(names.variable(array.name), POINTER if parameter.written else CONST_POINTER, doc)

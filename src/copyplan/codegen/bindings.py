"""Stand-alone modules that call a program from Python and from Rust."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from copyplan.codegen import abi, names
from copyplan.plan import Plan

if TYPE_CHECKING:
    from copyplan.ir.signature import Interface

_PYTHON_LOADER = '''

class Error(Exception):
    """A function failed. Has `status`, its diagnostic `code`, and the JSON `pointer` of the node."""

    def __init__(self, status, message, pointer):
        super().__init__(status, message, pointer)
        self.status, self.code, self.message, self.pointer = status, CODES[status], message, pointer

    def __str__(self):
        return self.code + ": " + self.message


def _through(packed, argtypes):
    """An entry point with more arguments than ctypes can pass, by way of its packed form."""

    def word(kind, value):
        if kind is ctypes.c_int64:
            return getattr(value, "value", value)
        return ctypes.cast(value, kind).value or 0

    def entry(*arguments):
        if len(arguments) != len(argtypes):
            raise TypeError("this function takes %d arguments (%d given)" % (len(argtypes), len(arguments)))
        end = len(argtypes) - (argtypes[-1] is ctypes.c_void_p)  # A stream stays an argument of its own.
        words = (ctypes.c_int64 * (end - 1))(*map(word, argtypes[1:end], arguments[1:end]))
        return packed(arguments[0], words, *arguments[end:])

    return entry


def load(path):
    """Open the shared library built from the host code. Its functions raise `Error` on failure."""
    library = ctypes.CDLL(os.fspath(path))

    def check(status, _function, _arguments):
        if status:
            texts = library.{prefix}_error_message(), library.{prefix}_error_pointer()
            raise Error(status, *(text.decode(errors="replace") for text in texts))

    for name, (restype, argtypes) in FUNCTIONS.items():
        if len(argtypes) > 1024:
            setattr(library, name, _through(getattr(library, PACKED[name]), argtypes))
            continue
        function = getattr(library, name)
        function.restype, function.argtypes = restype, argtypes
        if restype is ctypes.c_int32:
            function.errcheck = check
    return library
'''


def python_text(plan: Plan | Interface) -> str:
    """A ctypes module that needs only the standard library."""
    interface = plan.interface if isinstance(plan, Plan) else plan
    # Users' text stays out of the first two lines, where a comment can declare an encoding.
    lines = [
        '"""ctypes bindings. `load(path)` gives the C functions."""',
        "",
        f"# {abi.title(interface)}",
        "",
    ]
    lines += ["import ctypes", "import os", ""]
    lines += [f"{name} = {value}  # {doc}" for name, value, doc in _constants()]
    lines += ["", "CODES = {", *(f'    {each.value}: "{each.code}",' for each in abi.STATUSES), "}"]
    lines += ["", "FUNCTIONS = {"]
    functions = abi.functions(interface)
    for function in functions:
        parameters = ", ".join(_ctypes(parameter.type) for parameter in function.parameters)
        lines += [f"    # {line}" for line in (function.prototype(), *function.comment_lines())]
        lines += [f'    "{function.name}": ({_ctypes(function.returns)}, [{parameters}]),']
    packed = {each.packs.name: each.name for each in functions if each.packs}
    lines += ["}", "", "PACKED = {"]
    lines += [f'    "{each.name}": "{packed[each.entry.name]}",' for each in functions if each.entry]
    lines += [f'    "{each.name}": "{each.name}_packed",' for each in functions if each.role == "reserve"]
    return "\n".join([*lines, "}", _PYTHON_LOADER.format(prefix=names.prefix(interface.name))])


def rust_text(plan: Plan | Interface) -> str:
    """A module of `extern "C"` declarations, for Rust 1.82 and later in any edition."""
    interface = plan.interface if isinstance(plan, Plan) else plan
    unused = "#[allow(dead_code)]"
    lines = [f"// {abi.title(interface)}", "", "use std::ffi::{c_char, c_void};", ""]
    for name, value, doc in _constants():
        lines += [f"/// {doc}", unused, f"pub const {name}: i32 = {value};"]
    lines += [
        "",
        "/// The diagnostic code of a status.",
        unused,
        "pub fn code(status: i32) -> &'static str {",
    ]
    lines += ["    match status {", *(f'        {each.constant} => "{each.code}",' for each in abi.STATUSES)]
    lines += ['        _ => "unknown",', "    }", "}", ""]
    lines += ["#[allow(non_camel_case_types)]", "#[repr(C)]", f"pub struct {abi.handle_type(interface)} {{"]
    lines += ["    _opaque: [u8; 0],", "}", "", unused, 'unsafe extern "C" {']
    for function in abi.functions(interface):
        parameters = ", ".join(f"{each.name}: {each.type.rust}" for each in function.parameters)
        returns = "" if function.returns is abi.VOID else f" -> {function.returns.rust}"
        lines += [f"    /// {line}" for line in function.comment_lines()]
        lines += [f"    pub fn {function.name}({parameters}){returns};"]
    return "\n".join([*lines, "}", ""])


def _constants() -> Iterator[tuple[str, int, str]]:
    for status in abi.STATUSES:
        yield status.constant, status.value, status.meaning
    for option in abi.OPTIONS:
        yield option.constant, option.value, option.meaning


def _ctypes(kind: abi.Type) -> str:
    return f"ctypes.{kind.ctypes}" if kind.ctypes else "None"


LANGUAGES = {"python": (".py", python_text), "rust": (".rs", rust_text)}

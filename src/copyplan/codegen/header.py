"""The C header of a program."""

from __future__ import annotations

from typing import TYPE_CHECKING

from copyplan.codegen import abi, names
from copyplan.codegen.support_files import stamp

if TYPE_CHECKING:
    from copyplan.ir.signature import Interface


def header_text(interface: Interface) -> str:
    """The header: valid C99 and C++, and free to share a unit with those of other programs."""
    guard, handle = f"{names.prefix(interface.name)}_h", abi.handle_type(interface)
    lines = [
        f"/* {abi.title(interface)} */",
        stamp().rstrip(),
        f"#ifndef {guard}",
        f"#define {guard}",
        "",
        "#include <stdint.h>",
        "",
        "#ifndef COPYPLAN_CONSTANTS",
        "#define COPYPLAN_CONSTANTS",
        "/* Statuses. A call that returns 1 to 6 has changed nothing. */",
        *_enum([(status.constant, status.value, status.meaning) for status in abi.STATUSES]),
        "/* Options of a handle. */",
        *_enum([(option.constant, option.value, option.meaning) for option in abi.OPTIONS]),
        "#endif",
        "",
        *_for_cpp('extern "C" {'),
        "",
        "/* Calls on one handle take turns; different handles work at the same time. */",
        f"typedef struct {handle} {handle};",
        "",
    ]
    for function in abi.functions(interface):
        lines += ["/* " + "\n * ".join(function.comment_lines()) + " */", function.prototype() + ";", ""]
    return "\n".join([*lines, *_for_cpp("}"), "", "#endif", ""])


def _enum(members: list[tuple[str, int, str]]) -> list[str]:
    return ["enum {", *(f"    {name} = {value}, /* {doc} */" for name, value, doc in members), "};"]


def _for_cpp(line: str) -> list[str]:
    return ["#ifdef __cplusplus", line, "#endif"]

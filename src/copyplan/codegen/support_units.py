"""The support code as units of its own, which are compiled once for many programs."""

from __future__ import annotations

from functools import cache
from itertools import groupby

from copyplan.codegen.declarations import declarations, linking
from copyplan.codegen.emit import Code, code_of
from copyplan.codegen.support_files import host_files, pasted
from copyplan.cost.profile import DeviceProfile
from copyplan.ir.copy_kernels import EVERY_KERNEL
from copyplan.ir.module import Module
from copyplan.ir.signature import Interface

INTERFACE = Interface("copyplan_support", {}, ())
"""That of `bare_program`."""


def _module() -> Module:
    return Module(INTERFACE, "tuned", DeviceProfile.default(), False, (), (), ())


@cache
def library_text(namespace: str) -> str:
    """The host library, which defines every `CP_API` function."""
    return linking(namespace) + pasted(host_files())


def linked_host(code: Code, namespace: str) -> str:
    """The host code with declarations in the place of the support. Its own lines keep their numbers."""
    if not code.support or pasted(code.support) not in code.host:
        return code.host
    before, found, own = code.host.partition(pasted(code.support))
    line = (before + found).count("\n") + 1
    return f'{linking(namespace)}{declarations(code.support)}#line {line} "{code.name}.cpp"\n{own}'


@cache
def kernel_units() -> tuple[Code, ...]:
    """The copy kernels, a device unit for each family. A handle loads only those that it needs."""
    families = groupby(sorted(EVERY_KERNEL), key=lambda kernel: kernel.family)
    return tuple(code_of(_module(), frozenset(kernels), stamped=False) for _, kernels in families)


@cache
def bare_program() -> Code:
    """A program with no entry point, whose handles have every copy kernel and the default profile."""
    return code_of(_module(), EVERY_KERNEL)

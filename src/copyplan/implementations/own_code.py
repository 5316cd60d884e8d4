"""Steps for an implementation that brings code of its own."""

from __future__ import annotations

from copyplan.analysis.site import CopySite
from copyplan.ir.copy_kernels import BLOCK_THREADS
from copyplan.ir.operands import DST, DST_INDICES, SRC, SRC_INDICES, Operand, local
from copyplan.ir.steps import KernelName, Launch, Spread, Statement, Steps
from copyplan.symbolic import Expr, ExprLike, Range, as_expr


def statement(code: str, definitions: str = "", **values: ExprLike) -> Steps:
    """Run C++ where the copy stands: on the host, or in each thread that a copy in a kernel is given to.

    Args:
        code: Statements over `const char* src` and `char* dst`, the addresses of the arrays' elements at
            index 0. Host code queues its work on `cx.stream`, and checks CUDA calls with `CP_CUDA(...)`.
        definitions: Functions and types that `code` uses. They appear once, however many copies use them.
        **values: Each becomes an `int64_t` constant of that name.
    """
    return (Statement(code, tuple((name, as_expr(value)) for name, value in values.items()), definitions),)


def kernel(site: CopySite, count: ExprLike, code: str, definitions: str = "", **values: ExprLike) -> Steps:
    """Launch a kernel that runs `code` once for each `index` from 0 up to `count`.

    Both ends must be device memory. The other arguments are those of `statement`.
    """
    if site.scope.kernel or site.src.on_host or site.dst.on_host:
        raise ValueError("a kernel does only host-level copies between device ends: decline the others")
    index, items = local("own_index"), as_expr(count)
    body = statement(code, definitions, index=index, **values)
    each = Spread("grid_threads", ((str(index), Range.of(0, items)),), body)
    return launch(site, KernelName("copy", ""), items, (each,))


def launch(site: CopySite, name: KernelName, items: Expr, body: Steps) -> Steps:
    """Launch a kernel made for this copy alone, with a thread for each item. Lowering gives it a label."""
    indices = {SRC_INDICES: site.src.indices if site.fill is None else None, DST_INDICES: site.dst.indices}
    ends = (
        Operand(SRC, site.src, False),
        Operand(DST, site.dst, True),
        *(Operand(pointer, end, False) for pointer, end in indices.items() if end),
    )
    return (Launch(name, ends, (), site.parameters, items, BLOCK_THREADS, False, body),)

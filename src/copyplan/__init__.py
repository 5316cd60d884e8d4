"""Plans, checks and compiles the copies of GPU dataflow graphs.

Names are imported on first use, so that the linter never loads the compiler or the runtime.
"""

from typing import TYPE_CHECKING

from copyplan._lazy import lazy_names

if TYPE_CHECKING:
    from copyplan.codegen.emit import emit
    from copyplan.cost.profile import DeviceProfile
    from copyplan.diagnostics import CopyPlanError, Diagnostic
    from copyplan.graph.builder import GraphBuilder
    from copyplan.graph.graph import Graph
    from copyplan.passes.select import SelectCopies
    from copyplan.plan import Plan
    from copyplan.readers import load, loads, save
    from copyplan.runtime.build.toolchain import ToolchainError
    from copyplan.runtime.direct import copy, copy_many
    from copyplan.runtime.program import Program, compile
    from copyplan.single_copy import plan_copy

__all__ = [
    "CopyPlanError",
    "DeviceProfile",
    "Diagnostic",
    "Graph",
    "GraphBuilder",
    "Plan",
    "Program",
    "SelectCopies",
    "ToolchainError",
    "compile",
    "copy",
    "copy_many",
    "emit",
    "load",
    "loads",
    "plan_copy",
    "save",
]

__getattr__, __dir__ = lazy_names(
    globals(),
    {
        "CopyPlanError": "diagnostics",
        "DeviceProfile": "cost.profile",
        "Diagnostic": "diagnostics",
        "Graph": "graph.graph",
        "GraphBuilder": "graph.builder",
        "Plan": "plan",
        "Program": "runtime.program",
        "SelectCopies": "passes.select",
        "ToolchainError": "runtime.build.toolchain",
        "compile": "runtime.program",
        "copy": "runtime.direct",
        "copy_many": "runtime.direct",
        "emit": "codegen.emit",
        "load": "readers",
        "loads": "readers",
        "plan_copy": "single_copy",
        "save": "readers",
    },
    submodules=("dace", "implementations", "graph", "passes", "testing"),
)

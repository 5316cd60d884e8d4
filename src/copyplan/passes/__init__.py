"""The passes: repairs, selection, and lowering to steps."""

from typing import TYPE_CHECKING

from copyplan._lazy import lazy_names

if TYPE_CHECKING:
    from copyplan.passes.lower import Lower
    from copyplan.passes.mirrors import InsertMirrors
    from copyplan.passes.optimize.remove import RemoveCopies
    from copyplan.passes.pipeline import Pass, Pipeline
    from copyplan.passes.select import SelectCopies

__all__ = ["InsertMirrors", "Lower", "Pass", "Pipeline", "RemoveCopies", "SelectCopies"]

__getattr__, __dir__ = lazy_names(
    globals(),
    {
        "InsertMirrors": "mirrors",
        "Lower": "lower",
        "Pass": "pipeline",
        "Pipeline": "pipeline",
        "RemoveCopies": "optimize.remove",
        "SelectCopies": "select",
    },
)

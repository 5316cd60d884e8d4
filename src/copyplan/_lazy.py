"""Re-exports that import their module on first use."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any


def lazy_names(
    namespace: dict[str, Any], homes: Mapping[str, str], submodules: Sequence[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`.

    `homes` gives each name's module: its path in the package, or a whole one that starts with `copyplan.`.
    """
    package = namespace["__name__"]

    def get(name: str) -> Any:
        if name in submodules:
            return import_module(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = homes[name] if homes[name].startswith("copyplan.") else f"{package}.{homes[name]}"
        namespace[name] = getattr(import_module(home), name)
        return namespace[name]

    return get, lambda: sorted({*namespace, *homes})

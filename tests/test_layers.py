"""Imports run one way."""

import ast

from helpers import ROOT

PACKAGE = ROOT / "src" / "copyplan"
LAYERS = [
    {"_lazy", "diagnostics", "files"},
    {"symbolic"},
    {"layout"},
    {"graph"},
    {"readers"},
    {"passes"},
    {"codegen", "reports"},
    {"runtime", "single_copy", "dace"},
    {"verification"},
    {"testing", "cli"},
    {"__init__", "__main__"},
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (module.split(".")[1] for module in modules if module.startswith("copyplan."))


def test_no_module_imports_from_its_own_level_or_above():
    against = []
    for path in sorted(PACKAGE.rglob("*.py")):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for part in set(imported_parts(path)) - {own}:
            if LEVELS.get(part, len(LAYERS)) >= LEVELS[own]:
                against.append(f"{path.relative_to(PACKAGE)} imports {part}")
    assert not against

"""Several modules as one, whose entry points share a handle."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from copyplan.diagnostics import quoted
from copyplan.ir.module import EntryFunction, Module
from copyplan.ir.signature import Interface, Labels
from copyplan.ir.steps import CallCopy, Launch, RunTable, RunTasklet, Step, Steps
from copyplan.ir.traversal import rewritten


def merged(modules: Sequence[Module], name: str) -> Module:
    """One module with the entry points of all. That of a whole graph takes the graph's name.

    Raises `ValueError` if two have one name, or the modules were planned for different devices.
    """
    if not modules:
        raise ValueError("there is no plan to emit")
    public = Counter(each for module in modules for each in _public_names(module))
    if repeated := [each for each, count in public.items() if count > 1]:
        raise ValueError(
            f"several plans or copies are named {quoted(repeated[0])}: give each a name of its own"
        )
    if any(module.profile != modules[0].profile for module in modules):
        raise ValueError("a handle has one device profile: select every plan with the same")
    labels: defaultdict[str, Labels] = defaultdict(lambda: Labels(()))
    parts: list[Module] = []
    sites = 0
    # The functions that other code calls come first, and so keep their labels.
    for module in sorted(modules, key=lambda module: not module.separate_copies):
        parts.append(_renamed(module, labels, sites))
        sites += max((step.site + 1 for step in module.steps() if isinstance(step, RunTable)), default=0)
    entries = tuple(entry for part in parts for entry in part.entries)
    return Module(
        Interface(name, {}, tuple(entry.signature for entry in entries)),
        " and ".join(sorted({module.policy for module in modules})),
        modules[0].profile,
        any(module.separate_copies for module in modules),
        tuple(function for part in parts for function in part.copies),
        tuple(tasklet for part in parts for tasklet in part.tasklets),
        entries,
    )


def _public_names(module: Module) -> list[str]:
    return (
        [function.label for function in module.copies] if module.separate_copies else [module.interface.name]
    )


def _renamed(module: Module, labels: defaultdict[str, Labels], first_site: int) -> Module:
    """The module with labels, by kind, and numbers of batches that no earlier one has."""

    @cache
    def fresh(kind: str, label: str) -> str:
        return labels[kind].fresh(label)

    def step(old: Step) -> Steps:
        if isinstance(old, CallCopy):
            return (replace(old, label=fresh("function", old.label)),)
        if isinstance(old, RunTasklet):
            return (replace(old, function=replace(old.function, label=fresh("tasklet", old.function.label))),)
        if isinstance(old, Launch):
            return (replace(old, name=old.name._replace(label=fresh(old.name.kind, old.name.label))),)
        return (replace(old, site=first_site + old.site) if isinstance(old, RunTable) else old,)

    def entry(old: EntryFunction) -> EntryFunction:
        signature = old.signature
        if signature.runs == "graph":
            signature = replace(signature, name=module.interface.name, runs="one of several graphs")
        return replace(old, signature=signature, steps=rewritten(old.steps, step))

    return replace(
        module,
        copies=tuple(
            replace(each, label=fresh("function", each.label), steps=rewritten(each.steps, step))
            for each in module.copies
        ),
        tasklets=tuple(replace(each, label=fresh("tasklet", each.label)) for each in module.tasklets),
        entries=tuple(map(entry, module.entries)),
    )

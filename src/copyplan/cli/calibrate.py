"""`copyplan calibrate`: measure this machine's device profile."""

from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from copyplan.cli import common


def command(
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the profile.")] = Path(
        "profile.json"
    ),
) -> None:
    """Time each copy method on the current GPU and write a profile for --profile.

    Run it on an otherwise idle machine.
    """
    from rich.console import Console
    from rich.progress import track

    from copyplan.runtime import calibrate
    from copyplan.runtime.build import toolchain

    if not output.parent.is_dir():
        raise common.CannotRun(f"cannot write {output}: {output.parent} is not a folder")
    toolchain.require_gpu()
    console = Console(stderr=True)
    buffers = calibrate.gpu_buffers()
    rounds = track(
        chain(calibrate.take_samples(buffers), calibrate.take_batch_samples(buffers)),
        "Measuring",
        total=calibrate.PROBES + calibrate.BATCHES,
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    )
    samples = [sample for taken in rounds for sample in taken]
    profile = calibrate.fitted(calibrate.device_name(), samples)
    profile.save(output)
    error = calibrate.typical_error(profile, samples)
    common.echo(
        f"{output}: {profile.device}, {len(samples)} measurements, typically predicted within {error:.0%}"
    )

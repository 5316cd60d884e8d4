"""`copyplan cache`: find or empty the build cache."""

import typer

from copyplan.cli import common

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Find or empty the build cache.")


@app.command("dir")
def show_directory() -> None:
    """Print the cache's folder. COPYPLAN_CACHE_DIR chooses another."""
    from copyplan.runtime.build import cache

    common.echo(str(cache.directory()))


@app.command()
def clear() -> None:
    """Remove every cached build, and nothing else in the folder."""
    from copyplan.runtime.build import cache

    count, size = cache.clear()
    common.echo(f"removed {count} {'file' if count == 1 else 'files'} ({size / 2**20:.1f} MiB)")

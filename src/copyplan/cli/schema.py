"""`copyplan schema`."""

import json

from copyplan.cli import common


def command() -> None:
    """Print the JSON Schema of native graph files, for editors."""
    from copyplan.graph.schema import json_schema

    common.echo(json.dumps(json_schema(), indent=2))

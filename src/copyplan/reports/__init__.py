"""What users read: findings in each format, plans, rule pages and drawings."""


def version() -> str:
    """copyplan's version, as installed."""
    from importlib import metadata

    try:
        return metadata.version("copyplan")
    except metadata.PackageNotFoundError:
        return "unknown"

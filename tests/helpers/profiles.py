"""Device profiles for tests."""

from dataclasses import replace

from copyplan.cost.profile import DeviceProfile


def slow_device(factor=10**7):
    """The default device with every time scaled. Copies get the same ways, and events seem free."""
    default = DeviceProfile.default()
    scaled = {
        route: {method: {name: ns * factor for name, ns in own.items()} for method, own in methods.items()}
        for route, methods in default.nanoseconds.items()
    }
    return replace(default, nanoseconds=scaled)

"""Finds the installed drivers, through the entry points of the group `nnapy.drivers`."""

import functools
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from nnapy.graph.errors import UnavailableDevice
from nnapy.hal import Driver
from nnapy.hal.driver import checked_drivers
from nnapy.hal.status import describe
from nnapy.lazy import imported

GROUP = "nnapy.drivers"
REFERENCE = "nnapi-reference"
CPU = "nnapy-cpu"


class Loaded(NamedTuple):
    drivers: tuple[Driver, ...]
    failure: str = ""


# By entry point. Filled with setdefault, so that all threads get the same drivers with no lock to fork.
_loaded: dict[str, Loaded] = {}


def devices() -> list[Driver]:
    """Every device on this machine."""
    return _drivers_of(list(entry_points()))


def device(name: str) -> Driver:
    """The device of this name. No other driver is loaded if an entry point has that name too."""
    for entry in sorted(entry_points(), key=lambda entry: entry != name):
        for driver in _load(entry).drivers:
            if driver.name == name:
                return driver
    if reason := unavailable_drivers().get(name):
        raise UnavailableDevice(f"the device {name!r} is unavailable: {reason}")
    known = ", ".join(driver.name for driver in devices()) or "none"
    raise UnavailableDevice(f"there is no device named {name!r}; the devices are: {known}")


def unavailable_drivers() -> dict[str, str]:
    """For each installed driver that gives no device, the reason."""
    return {entry: failure for entry in entry_points() if (failure := _load(entry).failure)}


def default_devices() -> list[Driver]:
    """What a compilation chooses from when no device is named."""
    likely = [entry for entry in entry_points() if _may_have_hardware(entry)]
    return [driver for driver in _drivers_of(likely) if driver.automatic] or cpu_devices()


def cpu_devices() -> list[Driver]:
    """The devices to fall back to, in the order in which they are tried."""
    return [*(_load(CPU).drivers if CPU in entry_points() else ()), device(REFERENCE)]


def is_cpu(driver: Driver) -> bool:
    return driver.name in (CPU, REFERENCE)


def is_own_cpu(driver: Driver) -> bool:
    """One of those two itself, not a copy or a subclass. They hold whichever constants they read."""
    return is_cpu(driver) and driver.name in entry_points() and driver in _load(driver.name).drivers


@functools.cache
def entry_points() -> dict[str, str]:
    """Each entry point's "module:attribute". Read directly, since importlib.metadata takes 20 ms."""
    found: dict[str, str] = {}
    for path in _metadata_files():
        for name, target in _declared_in(path):
            found.setdefault(name, target)
    if REFERENCE not in found:  # We are installed somewhere else than in a folder of the path.
        from importlib import metadata

        found = {entry.name: f"{entry.module}:{entry.attr}" for entry in metadata.entry_points(group=GROUP)}
    return dict(sorted(found.items()))


def _metadata_files() -> Iterator[str]:
    for folder in sys.path:
        try:
            names = os.listdir(folder or ".")
        except OSError:
            continue
        for name in names:
            if name.endswith((".dist-info", ".egg-info")):
                yield os.path.join(folder, name, "entry_points.txt")


def _declared_in(path: str) -> Iterator[tuple[str, str]]:
    try:
        with open(path, "rb", buffering=0) as file:
            text = file.read().decode(errors="replace")
    except OSError:
        return
    for line in map(str.strip, text.partition(f"[{GROUP}]")[2].splitlines()):
        if line.startswith("["):
            return
        if "=" in line and not line.startswith(("#", ";")):
            name, _, target = line.partition("=")
            yield name.strip(), target.partition("[")[0].replace(" ", "")


def _drivers_of(entries: list[str]) -> list[Driver]:
    by_name: dict[str, Driver] = {}
    for entry in entries:
        for driver in _load(entry).drivers:
            by_name.setdefault(driver.name, driver)
    return list(by_name.values())


def _is_isolated(entry: str) -> bool:
    return entry in os.environ.get("NNAPY_ISOLATE", "").replace(",", " ").split()


def _made(entry: str) -> object:
    if not _is_isolated(entry):
        return imported(entry_points()[entry])()
    from nnapy.drivers.isolated import isolate_all  # Slow to import.

    return isolate_all(entry_points()[entry])


@functools.cache
def _may_have_hardware(entry: str) -> bool:
    if _is_isolated(entry):
        return True
    try:
        has_hardware = getattr(imported(entry_points()[entry]), "has_hardware", None)
        return has_hardware is None or bool(has_hardware())
    except (Exception, SystemExit):
        return False


def _load(entry: str) -> Loaded:
    if entry not in _loaded:
        try:
            loaded = Loaded(checked_drivers(_made(entry)))
        except (Exception, SystemExit) as error:
            loaded = Loaded((), describe(error))
        _loaded.setdefault(entry, loaded)
    return _loaded[entry]

"""What a driver implements and receives."""

from nnapy.hal.driver import Driver, Kernel, Performance, PreparedModel, PrepareOptions

__all__ = ["Driver", "Kernel", "Performance", "PrepareOptions", "PreparedModel"]

"""Runs any driver in a process of its own, so that its crashes and hangs are only errors.

In the owner: `driver` and `model` stand in for the real ones, `burst` repeats their requests, and
`process` starts, calls and ends the driver's process. `host` is that process. Between the two are
`wire`, a socket for messages, `mailbox`, shared memory for bursts, and `staging`, for private arrays.
`source` tells the host how to make the driver.
"""

from nnapy.drivers.isolated.driver import IsolatedDriver, isolate_all

__all__ = ["IsolatedDriver", "isolate_all"]

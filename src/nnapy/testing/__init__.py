"""The kit for driver authors. `nnapy.testing.suite` needs pytest, and is imported by that name."""

from typing import TYPE_CHECKING

from nnapy.lazy import exporter

if TYPE_CHECKING:
    from nnapy.runtime.model.graph import Lifetime as Lifetime
    from nnapy.testing.calls import *  # noqa: F403
    from nnapy.testing.comparison import compare_with_reference as compare_with_reference
    from nnapy.testing.driver_model import DriverModel as DriverModel
    from nnapy.testing.faults import FaultyDriver as FaultyDriver
    from nnapy.testing.random.graphs import random_graph as random_graph
else:
    __getattr__ = exporter(__name__, {
        "nnapy.runtime.model.graph": ["Lifetime"],
        "nnapy.testing.calls": ["Pools", "execute", "execute_no_wait", "prepare"],
        "nnapy.testing.comparison": ["compare_with_reference"],
        "nnapy.testing.driver_model": ["DriverModel"],
        "nnapy.testing.faults": ["FaultyDriver"],
        "nnapy.testing.random.graphs": ["random_graph"],
    })  # fmt: skip

"""The kit for driver authors. `nnapy.testing.suite` needs pytest, and is imported by that name."""

from nnapy.runtime.model.graph import Lifetime
from nnapy.testing.calls import Pools, execute, execute_no_wait, prepare
from nnapy.testing.comparison import compare_with_reference
from nnapy.testing.driver_model import DriverModel
from nnapy.testing.faults import FaultyDriver
from nnapy.testing.random.graphs import random_graph

__all__ = [
    "DriverModel", "FaultyDriver", "Lifetime", "Pools", "compare_with_reference", "execute",
    "execute_no_wait", "prepare", "random_graph",
]  # fmt: skip

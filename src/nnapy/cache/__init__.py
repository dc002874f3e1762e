"""The disk cache of compiled models, for the runtime and for drivers."""

from nnapy.cache.disk import DiskCache, Entry
from nnapy.cache.key import graph_key

__all__ = ["DiskCache", "Entry", "graph_key"]

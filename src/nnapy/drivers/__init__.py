"""The devices that ship with nnapy. The runtime finds them through entry points, like any other."""

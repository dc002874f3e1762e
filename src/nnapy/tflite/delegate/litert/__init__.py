"""The native side of NnApiDelegate: what LiteRT's own Interpreter calls, through ctypes alone."""

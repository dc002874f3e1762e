"""Drivers for the tests of isolation. Each acts on the first element of its input."""

import ctypes
import os
import subprocess

import numpy as np

from nnapy import Priority
from nnapy.drivers.reference import ReferenceDriver, ReferenceModel
from nnapy.hal import Buffer, Extension, OutputShape, Performance, Reply, SharedMemory, Status

MOODS = "com.example.moods"
CRASH, HANG, EXIT, RAISE, BAD_SHAPE, NO_REPLY, UNSENDABLE, SPAWN, BUSY = range(-1001, -992)


def hang_holding_the_interpreter():
    ctypes.PyDLL(None).pause()


class Moody(ReferenceModel):
    def execute(self, request):
        order = request.read()[0].flat[0]
        if order == CRASH:
            os.kill(os.getpid(), 9)
        if order == SPAWN:
            return Reply(Status.GENERAL_FAILURE, message=f"child {subprocess.Popen(['sleep', '600']).pid} ")
        if order == HANG:
            # Each tells whoever watches that the request has arrived.
            request.write(request.read())
            print("hanging", flush=True)
            hang_holding_the_interpreter()
        if order == EXIT:
            os._exit(3)
        if order == RAISE:
            raise SystemExit("no more")
        odd = {
            BAD_SHAPE: Reply(Status.NONE, [OutputShape((7, 7))]),
            NO_REPLY: None,
            UNSENDABLE: Reply(Status.NONE, message=lambda: 0),
            BUSY: Reply(Status.RESOURCE_EXHAUSTED_TRANSIENT),
        }
        if order in odd:
            return odd[order]
        assert all(isinstance(pool, SharedMemory | Held) for pool in request.pools)
        return super().execute(request)


class Held(Buffer):
    def read(self):
        return self.value

    def write(self, value):
        self.value = np.array(value)


class MoodyDriver(ReferenceDriver):
    name, version, performance = "moody", "7", Performance(0.001, 0.002)
    extensions = (Extension(MOODS),)

    def prepare(self, graph, options):
        return Moody(graph)

    def allocate(self, operand, roles):
        assert all(isinstance(role.prepared, Moody) for role in roles)
        return Held()


class PlainDriver(ReferenceDriver):
    name, performance = "plain", Performance(0.001, 0.001)


class Confused(PlainDriver):
    def __init__(self, fault):
        self.fault = fault

    def supports(self, graph):
        return super().supports(graph) * (2 if self.fault == "count" else 1)

    def start_prepare(self, graph, options, notify):
        if self.fault == "hang":
            hang_holding_the_interpreter()
        for _ in range(2):
            notify(self.prepare(graph, options))
        return Status.NONE


class Scaling(ReferenceModel):
    def execute(self, request):
        return request.write([request.read()[0] * request.attributes[MOODS, 1][0]])


class VendorDriver(MoodyDriver):
    def prepare(self, graph, options):
        assert (graph.operations[0].op.code, options.priority) == (7, Priority.HIGH)
        return Scaling(graph)


def both():
    return [MoodyDriver(), PlainDriver()]


def dies():
    os._exit(5)

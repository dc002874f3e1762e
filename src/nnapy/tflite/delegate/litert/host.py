"""The TfLiteDelegate and the callbacks through which LiteRT applies and runs it.

An exception must not leave a callback, whose result would then be undefined: it goes to LiteRT's
error reporter, and comes back to the user as the text of a RuntimeError.
"""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

from nnapy.graph import BadState, Error
from nnapy.tflite.delegate.core import DelegateCore
from nnapy.tflite.delegate.litert import abi
from nnapy.tflite.delegate.litert.claims import Survey
from nnapy.tflite.delegate.litert.context import Context
from nnapy.tflite.delegate.litert.partition import DelegatedPartition

# By the address of their TfLiteDelegate.
_hosts: weakref.WeakValueDictionary[int, "Host"] = weakref.WeakValueDictionary()
# By a node's user data, until LiteRT frees the node. The host is held since LiteRT points into it.
_kernels: dict[int, tuple[DelegatedPartition, "Host"]] = {}


class Host:
    def __init__(self, core: DelegateCore) -> None:
        self.core = core
        # With this flag LiteRT lets us infer shapes, and prepares our nodes again after a resize.
        self._native = abi.TfLiteDelegate(prepare=_APPLY, flags=abi.ALLOW_DYNAMIC_TENSORS)
        self.address = ctypes.addressof(self._native)
        # Of each subgraph that the delegate is being applied to, by the address of its context.
        self.surveys: dict[int, Survey] = {}
        _hosts[self.address] = self


def _apply(address: int, delegate: int) -> None:
    host, context = _hosts[delegate], Context(address)

    def apply() -> None:
        context.check_layout()
        host.surveys[address] = survey = Survey(context)
        try:
            context.replace(survey.claimed(host.core), _REGISTRATION, delegate)
        finally:
            del host.surveys[address]

    host.core.recorded(apply)


def _init(address: int, parameters: int, _length: int) -> int | None:
    """A node's user data. It is null after a failure, which `prepare` then reports."""
    try:
        partition = abi.TfLiteDelegateParams.from_address(parameters)
        host = _hosts[partition.delegate]
        survey = host.surveys[address]
        excerpt = survey.excerpt(abi.read_array(partition.nodes), abi.read_array(partition.outputs))
        options = host.core.options(max(survey.context.native.threads, 1))
        kernel = host.core.recorded(lambda: DelegatedPartition(survey.context, excerpt, options))
    except BaseException as error:
        _report(address, error)
        return None
    _kernels[id(kernel)] = kernel, host
    return id(kernel)


def _kernel(node: int) -> DelegatedPartition:
    key = abi.TfLiteNode.from_address(node).user_data
    if key is None:
        raise BadState("this node could not be converted")
    return _kernels[key][0]


def _report(address: int, error: BaseException) -> None:
    kind = error.code.name if isinstance(error, Error) else type(error).__name__
    Context(address).report(f"NnApiDelegate: {kind}: {error}\n")


def _step(function: Callable[[int, int], None]) -> Any:
    def guarded(address: int, argument: int) -> int:
        try:
            function(address, argument)
        except BaseException as error:
            _report(address, error)
            return abi.FAILED
        return abi.OK

    return abi.NodeCallback(guarded)


def _free(_address: int, key: int, kernels: dict[int, Any] = _kernels) -> None:
    """This may run while Python shuts down, when the module's names are gone."""
    kernels.pop(key, None)


_APPLY = _step(_apply)
_REGISTRATION = abi.TfLiteRegistration(
    init=abi.Init(_init),
    free=abi.Free(_free),
    prepare=_step(lambda _, node: _kernel(node).prepare()),
    invoke=_step(lambda _, node: _kernel(node).invoke()),
    custom_name=b"TfLiteNnapiDelegate",
    version=1,
)
# An interpreter that outlives this module at shutdown still calls `free`, so the callbacks never die.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_REGISTRATION))

"""LiteRT's Interpreter, on nnapy's devices."""

import ctypes
import os
import weakref
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnapy.graph import Array, BadData, BadState, Error
from nnapy.lazy import imported
from nnapy.loading.options import ModelOptions
from nnapy.loading.source import Source
from nnapy.runtime.discovery import REFERENCE
from nnapy.tflite.interpreter.checks import as_runtime_error
from nnapy.tflite.interpreter.details import Details, operator_details
from nnapy.tflite.interpreter.signature_runner import SignatureRunner
from nnapy.tflite.interpreter.tensors import Tensors

if TYPE_CHECKING:
    from nnapy.tflite.delegate import NnApiDelegate

# LiteRT finds these in a library of its wheel, and any other name in the process.
_LITERTS_OWN_REGISTERERS = "pywrap_genai_ops."


def __getattr__(name: str) -> Any:
    """LiteRT's module of this name has these too. Most programs start without them."""
    if name in ("Delegate", "load_delegate"):
        return imported(f"nnapy.tflite.delegate:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class OpResolverType(Enum):
    """BUILTIN_REF selects `nnapi-reference`, and the others the default devices.

    As in LiteRT, the last two let intermediate tensors be read.
    """

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """Runs a .tflite model. One thread uses it at a time; `nnapy.load` gives a model that many can share.

    The flags that tune LiteRT's own delegation are accepted and change nothing.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence["NnApiDelegate"] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        options = _options(experimental_delegates or (), num_threads, experimental_op_resolver_type)
        if model_path and model_content:
            raise BadData("Can't both provide `model_path` and `model_content`")
        if model_path:
            source = Source(os.fsdecode(model_path))
        elif model_content:
            source = Source(model_content if isinstance(model_content, bytes) else memoryview(model_content))
        else:
            raise BadData("`model_path` or `model_content` must be specified.")
        self._delegates = experimental_delegates or []
        self._tensors = Tensors(
            source,
            options,
            experimental_preserve_all_tensors,
            experimental_compress_quantization_zero_points,
            is_delegated=experimental_op_resolver_type.name in ("AUTO", "BUILTIN"),
        )
        # The arrays that `tensor` has handed out and that are still alive, by identity.
        self._views: dict[int, weakref.ref[Array]] = {}

    def allocate_tensors(self) -> None:
        """Compiles the model for the present input shapes, unless that has been done."""
        self._ensure_safe()
        self._tensors.allocate(0)

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int] | Array, strict: bool = False
    ) -> None:
        """Sets an input's shape for the next allocation. If `strict`, only dimensions of -1 may change."""
        self._ensure_safe()
        self._tensors.resize(input_index, tensor_size, 0, strict)

    # The next three are what a caller's loop runs, so their usual cases are written out in place.

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copies `value`, which must have the tensor's type and shape."""
        try:
            target, dtype, shape = self._tensors.main.slots[tensor_index]
            if value.dtype is dtype and value.shape == shape and value.flags.c_contiguous:
                target[...] = value
                return
        except (KeyError, AttributeError):
            pass
        if not self._tensors.main.fill(tensor_index, value):
            self._tensors.set(tensor_index, value, 0)

    def invoke(self) -> None:
        """Runs the model."""
        if self._views:
            self._ensure_safe()
        try:
            self._tensors.main.run()
        except Error as error:
            raise as_runtime_error(error) from None

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """A copy of a tensor's value: an array, or a NumPy scalar at rank 0."""
        array = self._tensors.main.arrays.get(tensor_index)
        if array is None or subgraph_index or not array.ndim:
            return self._tensors.get(tensor_index, subgraph_index)
        return array.copy()

    def tensor(self, tensor_index: int) -> Callable[[], Any]:
        """A function that gives a view of a tensor. Keep the function, and drop the view before a run."""
        return partial(self._view, tensor_index)

    def _view(self, index: int) -> Any:
        array = self._tensors.memory(index)
        if not array.ndim:
            return array[()]
        # Made through a memoryview, it is the base of its own slices, which therefore keep it alive.
        view = np.asarray(array.data)
        self._views[id(view)] = weakref.ref(view, partial(self._views.pop, id(view)))
        return view

    def _ensure_safe(self) -> None:
        if self._views:
            raise BadState(
                "There is at least 1 reference to internal data in the interpreter in the form of a numpy "
                "array or slice. Hold only the function that tensor() returns, or use get_tensor()."
            )

    def reset_all_variables(self) -> None:
        """Zeroes the variable tensors. As in LiteRT, resource variables keep their values."""
        if session := self._tensors.sessions.get(0):
            session.reset_variable_tensors()

    def get_input_details(self) -> list[Details]:
        return [self._tensors.details(index, 0) for index in self._tensors.file.subgraphs[0].inputs]

    def get_output_details(self) -> list[Details]:
        return [self._tensors.details(index, 0) for index in self._tensors.file.subgraphs[0].outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        if not 0 <= subgraph_index < self.num_subgraphs():
            raise BadData(
                f"subgraph_index is out of range: {subgraph_index} for the model, "
                f"which has {self.num_subgraphs()} subgraphs."
            )
        count = len(self._tensors.file.subgraphs[subgraph_index].tensors)
        return [self._tensors.details(index, subgraph_index) for index in range(count)]

    def num_subgraphs(self) -> int:
        return len(self._tensors.file.subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: list(names) for side, names in signature.items()}
            for key, signature in self._get_full_signature_list().items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The runner of a signature, which need not be named if it is the only one."""
        if signature_key is None:
            signatures = self._tensors.file.signatures
            if len(signatures) != 1:
                raise BadData(
                    f"SignatureDef signature_key is None and model has {len(signatures)} Signatures. "
                    "None is only allowed when the model has 1 SignatureDef"
                )
            signature_key = signatures[0].key
        return SignatureRunner(self, signature_key)

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._tensors.compress_zero_points

    # Private in LiteRT, but its tools and many scripts call them.

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            s.key: {"inputs": dict(sorted(s.inputs.items())), "outputs": dict(sorted(s.outputs.items()))}
            for s in self._tensors.file.signatures
        }

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int) -> Details:
        return self._tensors.details(int(tensor_index), int(subgraph_index))

    def _get_op_details(self, op_index: int) -> Details:
        return operator_details(self._tensors.file.subgraphs[0], int(op_index))

    def _get_ops_details(self) -> list[Details]:
        return list(map(self._get_op_details, range(len(self._tensors.file.subgraphs[0].nodes))))

    def _safe_to_run(self) -> bool:
        return not self._views


class InterpreterWithCustomOps(Interpreter):
    """A registerer adds native kernels to LiteRT's resolver, so none is called here.

    The model's custom operators must be ones that nnapy knows, or that `register_custom_op` supplies.
    """

    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **kwargs: Any) -> None:
        for name in custom_op_registerers or ():
            if isinstance(name, str) and not name.startswith(_LITERTS_OWN_REGISTERERS):
                try:
                    ctypes.CDLL(None)[name]
                except AttributeError as error:
                    raise BadData(f"Looking up symbol '{name}' failed with error '{error}'.") from None
        super().__init__(**kwargs)


def _options(delegates: Sequence["NnApiDelegate"], threads: int | None, resolver: Enum) -> ModelOptions:
    # By name, so that LiteRT's own enumeration serves too.
    if getattr(resolver, "name", None) not in OpResolverType.__members__:
        raise BadData(f"Unrecognized passed in op resolver type: {resolver}")
    if threads is not None and not isinstance(threads, int):
        raise BadData("type of num_threads should be int")
    if threads is not None and threads < 1:
        raise BadData("num_threads should >= 1")
    defaults = [REFERENCE] if resolver.name == "BUILTIN_REF" else None
    if not delegates:
        return ModelOptions({"devices": defaults, "threads": threads or 1})
    from nnapy.tflite.delegate import options_for  # most programs start without it

    return options_for(delegates, threads or 1, defaults)

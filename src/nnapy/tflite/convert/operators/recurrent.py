"""Recurrent cells. TFLite's change their state tensors in place; the records give new ones."""

from typing import Any

from nnapy.graph import BadData, Op
from nnapy.ops.recurrent.lstm import BidirectionalSequenceLstm, Lstm, SequenceLstm
from nnapy.ops.recurrent.rnn import BidirectionalSequenceRnn, Rnn, SequenceRnn
from nnapy.ops.recurrent.svdf import Svdf
from nnapy.tflite.convert.operators.decoding import activation, choice
from nnapy.tflite.convert.operators.layers import sign_old_weights
from nnapy.tflite.convert.operators.rule import NodeSite, OperatorRule
from nnapy.tflite.file import storage

_LSTM_STATES = (18, 19)
_INTEGER_LSTM_INTERMEDIATES = 5
_SEQUENCE = ("time_major", "merge_outputs")


def _cell(
    record: type[Op], inputs: int, states: tuple[int, ...], optional: int = 0, **fixed: Any
) -> OperatorRule:
    """A record gives its new `states` after its outputs if it takes a sequence, and before them if not."""

    def translate(site: NodeSite) -> None:
        attributes = fixed | {
            name: site.options[name] for name in (*_SEQUENCE, "rank") if name in site.options
        }
        if "cell_clip" in site.options:
            attributes |= _lstm_attributes(site)
        # A merged pair of outputs may be followed by an unused tensor.
        count = 1 if attributes.get("merge_outputs", True) else 2
        if len(site.node.inputs) < inputs or len(site.outputs) < count:
            raise BadData(f"it needs {inputs} inputs and {count} outputs")
        if any(site.inputs[position] is None for position in states):
            raise BadData(f"its states, inputs {list(states)}, cannot be omitted")
        sign_old_weights(site)
        updated = [site.scope.update(site.node.inputs[position]) for position in states]
        outputs = site.outputs[:count]
        op = record(activation=activation(site), **attributes)
        site.emit(op, site.inputs, outputs + updated if "time_major" in attributes else updated + outputs)

    return OperatorRule((record,), translate, 1, inputs + optional - 1, "same")


def _lstm_attributes(site: NodeSite) -> dict[str, Any]:
    if "kernel_type" in site.options:
        choice(site, "kernel_type", ["full"])
    attributes = {"cell_clip": site.options["cell_clip"], "projection_clip": site.options["proj_clip"]}
    if site.operand(site.inputs[0]).quantization is None:
        return attributes
    intermediates = [site.scope.tensors[index] for index in site.node.intermediates]
    if len(intermediates) != _INTEGER_LSTM_INTERMEDIATES:
        raise BadData(f"an integer LSTM needs 5 intermediate tensors, not {len(intermediates)}")
    *gates, hidden = intermediates
    if all(gate.scales for gate in gates[1:]):  # Only layer normalization needs them.
        attributes["gate_scales"] = tuple(gate.scales[0] if gate.scales else 0.0 for gate in gates)
    quantization = storage.quantization(hidden._replace(type="INT8"))
    if quantization is None:
        raise BadData(f"the last intermediate tensor, {hidden.name!r}, must be quantized")
    return attributes | {"hidden_scale": quantization.scale, "hidden_zero_point": quantization.zero_point}


RULES = {
    "RNN": _cell(Rnn, 5, (4,)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": _cell(SequenceRnn, 5, (4,), with_state=True),
    "BIDIRECTIONAL_SEQUENCE_RNN": _cell(BidirectionalSequenceRnn, 12, (4, 8), with_state=True),
    "SVDF": _cell(Svdf, 5, (4,), shift_first=True),
    "LSTM": _cell(Lstm, 20, _LSTM_STATES, 4),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _cell(SequenceLstm, 20, _LSTM_STATES, 4, with_state=True),
    "BIDIRECTIONAL_SEQUENCE_LSTM": _cell(BidirectionalSequenceLstm, 48, (35, 36, 37, 38), with_state=True),
}

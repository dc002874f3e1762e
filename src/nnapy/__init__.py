"""Android's Neural Networks API for Linux."""

from typing import TYPE_CHECKING

from nnapy.lazy import exporter

if TYPE_CHECKING:
    from nnapy.graph.codes import *  # noqa: F403
    from nnapy.graph.errors import *  # noqa: F403
    from nnapy.loading.loaded import load as load
    from nnapy.ops.registry import OperationCode as OperationCode
    from nnapy.predicting.prediction import Prediction as Prediction
    from nnapy.predicting.predictor import Predictor as Predictor
    from nnapy.runtime import *  # noqa: F403
else:
    from nnapy import runtime

    __getattr__ = exporter(__name__, {
        "nnapy.graph.codes": ["DeviceType", "FeatureLevel", "OperandType", "Preference", "Priority"],
        "nnapy.graph.errors": [
            "BadData", "BadState", "DeadObject", "Error", "Incomplete", "MissedDeadlinePersistent",
            "MissedDeadlineTransient", "OpFailed", "OutOfMemory", "OutputInsufficientSize",
            "ResourceExhaustedPersistent", "ResourceExhaustedTransient", "ResultCode", "UnavailableDevice",
            "UnexpectedNull", "Unmappable",
        ],
        "nnapy.ops.registry": ["OperationCode"],
        "nnapy.runtime": runtime.__all__,
        "nnapy.loading.loaded": ["load"],
        "nnapy.predicting.prediction": ["Prediction"],
        "nnapy.predicting.predictor": ["Predictor"],
    })  # fmt: skip

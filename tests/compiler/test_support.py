from nnapy.compiler.lowering.rules import RULES
from nnapy.ops.composite import Composite
from nnapy.ops.control import Control
from nnapy.ops.registry import RECORDS


def test_the_records_claimed_are_those_that_can_be_lowered():
    for record in RECORDS.values():
        folds = not record.reads_values and record.pure
        is_lowered = record in RULES or folds or issubclass(record, Composite | Control)
        assert record.compiled == is_lowered, record.name

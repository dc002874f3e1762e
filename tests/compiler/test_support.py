from nnapy.compiler.rules import RULES
from nnapy.compiler.support import is_compiled
from nnapy.ops.composite import Composite
from nnapy.ops.registry import RECORDS
from nnapy.ops.scan import Scan


def test_the_records_claimed_are_those_that_can_be_lowered():
    for record in RECORDS.values():
        folds = not record.reads_values and record.pure
        is_lowered = record in RULES or folds or issubclass(record, Composite | Scan)
        assert is_compiled(record) == is_lowered, record.name

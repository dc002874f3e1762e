from pathlib import Path

from tflite_table import operator_page


def test_the_page_of_operators_is_current():
    page = Path(__file__).parents[2] / "docs" / "tflite-operators.md"
    assert page.read_text() == operator_page(), f"run: python tools/tflite_table.py > {page}"

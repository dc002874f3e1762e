from pathlib import Path

from support_table import support_page


def test_the_page_of_operations_is_current():
    page = Path(__file__).parents[2] / "docs" / "operations.md"
    assert page.read_text() == support_page(), f"run: python tools/support_table.py > {page}"

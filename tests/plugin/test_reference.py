import pytest
import qiime2

from scripts.reference import REFERENCE_PAGE_PATH, render_reference_page


@pytest.mark.skipif(not qiime2.__version__.startswith("2022."), reason="written on Debian's stack")
def test_action_reference_page_is_up_to_date():
    assert REFERENCE_PAGE_PATH.read_text(encoding="utf-8") == render_reference_page(), (
        "run `python -m scripts.reference`"
    )

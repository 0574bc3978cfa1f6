from supported_page import PAGE, render


def test_the_page_of_supported_ops_is_current():
    assert PAGE.read_text() == render(), "run: python tests/supported_page.py"

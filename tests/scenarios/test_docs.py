from tools import reference


def test_reference_pages_are_current():
    for path, text in reference.pages():
        assert path.read_text() == text, "run `make docs`"

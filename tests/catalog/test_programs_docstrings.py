import pytest

from retinue.catalog.programs.signatures import parameter_description, summary


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city (str): Where\n        to look.\n    days: How many.\n\nReturns:\n    Text.",
        "Parameters\n----------\ncity : str\n    Where\n    to look.\ndays : int\n    How many.",
        ":param str city: Where\n    to look.\n:param days: How many.\n:returns: Text.",
    ],
)
def test_each_style_gives_the_same_descriptions(section):
    docstring = f"Tell the\nweather.\n\n{section}"
    assert summary(docstring) == "Tell the weather."
    described = [parameter_description(docstring, name) for name in ("city", "days", "day")]
    assert described == ["Where to look.", "How many.", None]

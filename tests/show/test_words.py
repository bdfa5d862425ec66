"""Figures are shown with no more digits than their errors support."""

import pytest

from bayesdec_cli.show.words import with_error


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (814.9234, 0.41, "814.9 ± 0.4"),
        (3671.2, 38.0, "3,670 ± 40"),
        (2.5, 0.0, "2.5"),
        (2.5, None, "2.5"),
        (2.5, 1e-13, "2.5"),
    ],
)
def test_a_figure_stops_at_the_first_digit_of_its_error(value, error, text):
    assert with_error(value, error) == text

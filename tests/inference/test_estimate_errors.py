"""An estimate that is read from draws states its error, and shows no digit beyond it."""

import re

from scipy import stats
from support import answer, printed

# The product of four lognormals is lognormal(2, 1).
PRODUCT = {
    "prior": dict.fromkeys("abcd", "lognormal(0.5, 0.5)"),
    "estimate": {"of": "a * b * c * d", "loss": "absolute"},
}


def test_a_median_from_draws_has_an_honest_error():
    found = answer("solve", PRODUCT)
    error = found["error"]["standard_error"]["estimate"]
    assert (
        abs(found["estimate"] - stats.lognorm(1, scale=2.718281828**2).median()) < 4 * error < 0.2
    )


def test_the_text_rounds_it():
    assert re.search(r"as 7\.\d\d?, the posterior median", printed("solve", PRODUCT))

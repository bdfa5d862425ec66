"""Taking cases from a batch."""

import numpy as np

from bayesdec_cli.policy.model import cases

BATCH = {"number": 7.0, "one": np.array([5.0]), "each": np.array([1.0, 2.0, 3.0])}


def test_an_array_of_one_element_serves_every_case():
    for which in (slice(1, 3), np.array([1, 2]), np.array([False, True, True])):
        some = {name: np.asarray(x).tolist() for name, x in cases(BATCH, which).items()}
        assert some == {"number": 7, "one": [5, 5], "each": [2, 3]}


def test_one_case_is_plain_numbers_however_long_the_batch():
    assert cases(BATCH, 2) == {"number": 7, "one": 5, "each": 3}
    for batch in (BATCH, cases(BATCH, slice(1))):
        assert all(isinstance(x, float) for x in cases(batch, 0).values())

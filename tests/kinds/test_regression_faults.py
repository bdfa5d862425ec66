import pytest
from support import refusal

DATA = """\
data:
  a: [1, 2, 3, 4, 5, 7]
  b: [0.3, 0.1, 0.4, 0.1, 0.5, 0.9]
  total: [1.3, 2.1, 3.4, 4.1, 5.5, 7.9]
  c: [2, 7, 1, 8, 2, 8]
  same: [0.1, 0.1, 0.1, 0.1, 0.1, 0.1]
  site: [n, s, n, s, e, e]
  y: [3, 1, 0, 1, 5, 9]
regression:
  response: y
"""


@pytest.mark.parametrize(
    ("lines", "place", "message"),
    [
        (
            "predictors: [a, c, b, total]",
            "11:25",
            "collinear: 'total' follows exactly from 'a' and 'b'",
        ),
        ("predictors: [a, same]", "11:19", "the predictor 'same' is the same in every row"),
        ("predictors: [a, same]\n  shrink: ridge", "11:19", "'same' is the same in every row"),
        ("predictors: [a, 2 * y]", "10:13", "the response 'y' follows exactly from '2 * y'"),
        ("predictors: [a, b, c, site]", "10:13", "6 rows are too few for 6 coefficients"),
        ("predictors: [a, 2 * y]\n  shrink: ridge", "12:11", "fit the response exactly"),
        ("predictors: [a, totl]", "11:19", "unknown column 'totl'"),
        ("predictors: [a, A]", "11:19", "duplicate predictor 'A'"),
        ("predictors: [log(c - 1)]", "5:13", "'log(c - 1)' is infinite or too large in row 3"),
        ("predictors: [site * a]", "11:16", "'site' holds names, where numbers are due"),
        ("predictors: {sigma: a}", "11:16", "'sigma' cannot name a coefficient"),
        ("predictors: [a, b]\n  predict: {a: 1}", "12:12", "the prediction lacks column 'b'"),
        ("predictors: [site]\n  predict: {site: w}", "12:19", "unknown level of site 'w'"),
        ("predictors: [a]\npayoff: {go: next, stop: 0}", "12:14", "with 'predict'"),
        ("predictors: [a]\n  transform: box-cox", "8:13", "y must be above 0 for a Box-Cox"),
        ("predictors: [a]\n  select: all\n  shrink: ridge", "13:11", "cannot stand together"),
        ("predictors: [a]\n  shrink: {tau: 1}", "12:17", "'tau' goes with 'sigma'"),
        ("predictors: [a]\n  shrink: {lambda: -1}", "12:11", "lambda must be above 0"),
        ("predictors: [a]\ntest: sigma = 1", "12:7", "has no Bayes factor in this model"),
        (
            f"select: all\n  predictors: {[f'a + {n}' for n in range(17)]}",
            "11:11",
            "too many subsets",
        ),
    ],
)
def test_refusal(lines, place, message):
    text = refusal("solve", f"{DATA}  {lines}\n")
    assert f":{place}: error:" in text
    assert message in text

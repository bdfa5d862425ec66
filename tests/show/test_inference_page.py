"""The text of a statistical problem."""

from support import printed, sample


def test_what_a_kind_is_about_comes_before_the_posterior():
    text = printed("solve", sample("kurit"))
    assert text.index("Estimate") < text.index("\nSteps\n") < text.index("\nPosterior\n")


def test_rounding_beside_the_spread_reads_as_zero():
    problem = {"prior": {"t": "flat"}, "likelihood": "cauchy(t, 1)", "data": [-5, 5]}
    text = printed("solve", problem)
    assert "median of t is 0;" in text
    assert "e-1" not in text


def test_a_bayes_factor_from_draws_states_its_error():
    text = printed("solve", sample("lindley"), "--method", "importance")
    assert ", with a standard error of 0." in " ".join(text.split())


def test_a_bayes_factor_that_rests_on_a_few_draws_is_given_as_a_bound():
    problem = {"prior": {"t": "normal(0, 1)"}, "likelihood": "normal(t, 1)", "data": [0]}
    text = printed("solve", problem | {"test": "t < 3.4"}, "--method", "importance")
    words = " ".join(text.split())
    # The exact factor is 443.
    assert 1 < float(words.split("is at least ")[1].split(".")[0]) < 443
    assert "standard error of" not in words
    assert "decisive" not in words

# old names
# ruff: noqa
from bayesdec_cli.distributions.base import SCORES
from bayesdec_cli.distributions.empirical import Point


class _Meta(type):
    def __instancecheck__(cls, other):
        return other.closed_form


class Exact(metaclass=_Meta):
    def __new__(cls, law):
        return law


def at_score(law, z):
    return law.at_score(z)

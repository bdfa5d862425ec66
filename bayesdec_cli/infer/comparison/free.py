"""What a model leaves unknown: `prior: {mu: 10}` is a known value, written as a prior."""

from bayesdec_cli.infer.parametric import Fitted
from bayesdec_cli.infer.parametric.setup import Setup


def free_part(fitted: Fitted) -> Setup:
    setup = fitted.setup
    for name, prior in fitted.setup.priors.items():
        if prior.low == prior.high:
            setup = setup.given(name, prior.low)
    return setup

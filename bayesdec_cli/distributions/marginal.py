# old names
# ruff: noqa
from bayesdec_cli.core.arrays import between, distinct
from bayesdec_cli.distributions.base import QUARTILES, Distribution as Marginal

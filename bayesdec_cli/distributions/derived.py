# old names
# ruff: noqa
from bayesdec_cli.distributions.continuous import BetaPrime, Lomax, gamma_root

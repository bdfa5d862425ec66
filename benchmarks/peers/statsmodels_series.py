"""Filter and smooth a series with statsmodels; with `csv`, print every step."""

import sys
from pathlib import Path

import pandas as pd
import yaml
from statsmodels.tsa.statespace.structural import UnobservedComponents

path = Path(sys.argv[1])
problem = yaml.safe_load(path.read_text())
series = problem["series"]
y = pd.read_csv(path.parent / problem["data"]["file"])[series["of"]].to_numpy()
drift = series["evolution_variance"]
if "season" in series:
    model = UnobservedComponents(y, "lltrend", seasonal=series["season"])
    fit = model.smooth([series["observation_variance"], *drift.values()], return_ssm=True)
else:
    model = UnobservedComponents(y, "llevel")
    model.ssm.initialize_known([0], [[100**2 + drift]])
    fit = model.smooth([series["observation_variance"], drift], return_ssm=True)
steps = pd.DataFrame(
    {
        "observed": y,
        "forecast": fit.forecasts[0],
        "forecast_variance": fit.forecasts_error_cov[0, 0],
        "level": fit.filtered_state[0],
        "level_variance": fit.filtered_state_cov[0, 0],
        "smoothed_level": fit.smoothed_state[0],
        "smoothed_level_variance": fit.smoothed_state_cov[0, 0],
    }
)
(steps if "csv" in sys.argv[2:] else steps.tail(100)).to_csv(sys.stdout)

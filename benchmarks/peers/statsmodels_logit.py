"""The maximum of a logistic likelihood, from the problem's CSV file."""

import sys
from pathlib import Path

import pandas as pd
import statsmodels.api as sm

data = pd.read_csv(Path(sys.argv[1]).with_name("data.csv"))
y = data.pop("y")
print(sm.Logit(y, sm.add_constant(data)).fit(disp=False).params)

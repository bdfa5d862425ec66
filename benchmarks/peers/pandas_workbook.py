"""Least squares with intervals and a prediction, from the problem's workbook.

calamine is the fastest engine that pandas has.
"""

import sys
from pathlib import Path

import pandas as pd
import statsmodels.api as sm

data = pd.read_excel(Path(sys.argv[1]).with_name("data.xlsx"), engine="calamine")
y = data.pop("y")
fit = sm.OLS(y, sm.add_constant(data)).fit()
print(fit.params, fit.conf_int())
print(fit.get_prediction([[1] + [0.5] * data.shape[1]]).summary_frame())

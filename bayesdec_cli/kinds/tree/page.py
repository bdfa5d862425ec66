"""The pages of a solved tree."""

from bayesdec_cli.kinds.cohort.page import CohortsPage
from bayesdec_cli.show.pages import solution
from bayesdec_cli.show.pages.breakdown import BreakdownPage
from bayesdec_cli.show.pages.working import OperationsPage

PAGES = (*solution.PAGES, BreakdownPage, CohortsPage, OperationsPage)

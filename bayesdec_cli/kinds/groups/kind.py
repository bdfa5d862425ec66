"""A model of groups as a kind of problem: its reader, its posterior and its pages."""

from collections.abc import Iterable

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.inference.solve import StatisticalModel
from bayesdec_cli.kinds.groups.james_stein import DISTANCE, risk_functions
from bayesdec_cli.kinds.groups.model import Groups
from bayesdec_cli.kinds.groups.posterior import GroupsPosterior, infer
from bayesdec_cli.kinds.groups.reader import PROBLEM, read
from bayesdec_cli.kinds.groups.result import parts
from bayesdec_cli.kinds.kind import Kind, PageList
from bayesdec_cli.model.result import Part, Result
from bayesdec_cli.policy.model import Request


class GroupsModel(StatisticalModel[Groups, GroupsPosterior]):
    def infer(self, values: Values, method: str | None, seed: int) -> GroupsPosterior:
        return infer(self.problem, values, method, seed)

    def parts(self, posterior: GroupsPosterior, request: Request) -> Iterable[Part]:
        return parts(self.problem, posterior, request)

    def risk_set(self, limit: int | None) -> Result:
        return self._risk_set(limit, undominated=False)

    def admissible(self, limit: int | None) -> Result:
        return self._risk_set(limit, undominated=True)

    def _risk_set(self, limit: int | None, undominated: bool) -> Result:
        from bayesdec_cli.analyses.frequentist.risk_functions import tabulated_risk_set
        from bayesdec_cli.analyses.sample_size.operating_characteristic import round_steps

        at = round_steps(0, 10 * len(self.problem.labels), 100, False)
        risks, remark = risk_functions(self.problem, at)
        # Far from the centre, every rule has the risk of the observations: one for each group.
        worst = float(len(self.problem.labels))
        return tabulated_risk_set(
            self.problem,
            DISTANCE,
            at,
            risks,
            worst=worst,
            remark=remark,
            limit=limit,
            undominated=undominated,
        )


def _pages() -> PageList:
    from bayesdec_cli.kinds.groups.page import PAGES

    return PAGES


def _rule_pages() -> PageList:
    from bayesdec_cli.show.pages.frequentist import PAGES

    return PAGES


GROUPS = Kind(PROBLEM, read, GroupsModel, _pages, _rule_pages)

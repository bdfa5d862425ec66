"""The pages of a solved table, tree or diagram: its options, its policy and its risk."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from bayesdec_cli.core.errors import listing
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.continuous.accuracy import Accuracy
from bayesdec_cli.policy.rules import Actions, Rule
from bayesdec_cli.policy.solution import Branch, Solution, Step
from bayesdec_cli.show.chart import BLUE, RED, Chart, Plot
from bayesdec_cli.show.document import (
    Block,
    Heading,
    Outline,
    Page,
    Paragraph,
    Sheet,
    Table,
    follows,
    page_of,
    paragraph,
    pruned,
    sheet_of,
)
from bayesdec_cli.show.pages.increments import (
    FrontierPage,
)
from bayesdec_cli.show.pages.risks import (
    is_risky,
    node_blocks,
    node_sheet,
    risk_blocks,
    risk_chart,
    risk_sheet,
)
from bayesdec_cli.show.pages.rules import ActionsPage, rule_blocks
from bayesdec_cli.show.plan import Wording, later_steps
from bayesdec_cli.show.tree_picture import TreePicture
from bayesdec_cli.show.words import (
    Cell,
    are,
    capital,
    cut_short,
    evidence,
    loss_or_payoff,
    measure,
    measured,
    number,
    percent,
    probability,
    rounded,
    with_unit,
)

FEWEST_OPTIONS = 10  # --rows cuts the options no shorter

# Of --rows, the tree takes this share: a deep tree is read less easily than a table.
_TREE_SHARE = 0.4
# Posteriors are shown only where they and the evidence fit in this many columns.
_ROOM_FOR_BELIEFS = 56
# A longer risk profile is given by its quantiles, and drawn as a distribution function.
_PROFILE_ROWS, _PROFILE_BARS = 12, 40
# A long thin tail would squeeze the bulk against one edge, so this much of each is not drawn.
_UNDRAWN = 0.001
_DRAWN_BRANCHES, _DRAWN_DEPTH, _POLICY_DEPTH, _POLICY_ROWS = 40, 4, 6, 24


class SolutionPage(Page[Solution, Result]):
    shows = Solution

    @cached_property
    def _error(self) -> float:
        parts = (page_of(part, self.part, self.pages) for part in self.part.parts)
        return sum(page.error() or 0.0 for page in parts)

    def _supported(self, amount: float) -> float:
        return rounded(amount, self._error)

    def _supported_tree(self, branch: Branch) -> Branch:
        if not self._error:
            return branch
        children = [self._supported_tree(child) for child in branch.children]
        return branch._replace(value=self._supported(branch.value), children=children)

    def verdict(self) -> str:
        worth = capital(measured(self.part.value, self.problem, self._error))
        return f"{self.advice()} {worth}{self._margin()}."

    @cached_property
    def _wording(self) -> Wording:
        return Wording(self.problem, self.part.option_costs)

    @cached_property
    def _plan(self) -> str | None:
        """The whole policy in words, where that is short."""
        solution, steps = self.part, self.part.policy
        if any(step.leads_on for step in steps) or not solution.policy_complete:
            return None
        settled = {name.lower() for name, _ in solution.request.given}
        return self._wording.plan(steps, solution.decision is not None, settled)

    def advice(self) -> str:
        """What to do, without what that is worth."""
        solution, plan = self.part, self._plan
        given, steps = solution.request.given, solution.policy
        if solution.decision is None and not steps and solution.policy_complete:
            return "There is nothing left to decide." if given else "There is no decision."
        if plan is None:
            stages = []
            if solution.decision is not None:
                node = steps[0].node if steps else None
                stages.append(self._wording.choice(node, solution.decision, first=True))
            if steps[len(stages) :] or not solution.policy_complete:
                stages.append("follow the policy below")
            plan = "; then ".join(stages)
        known = listing([f"{name} = {seen}" for name, seen in given])
        return f"Given {known}, {plan}." if given else f"{capital(plan)}."

    def _margin(self) -> str:
        solution = self.part
        node = solution.policy[0].node if solution.policy else None
        if solution.ties:
            if self._wording.answer(node, solution.ties[0]) is not None:
                return f"; it is as good {self._wording.rival(node, solution.ties[0])}"
            return f"; {are(solution.ties)} as good"
        others = {name: v for name, v in solution.options.items() if name != solution.decision}
        if others and not (others := {name: v for name, v in others.items() if math.isfinite(v)}):
            # A diagram's other decisions may well have other options.
            several = self.problem.kind == "diagram" and len(solution.policy) > 1
            return "" if several else "; no other option meets the constraints"
        if not others:
            return ""
        rival = min(others, key=lambda name: self.problem.sign * others[name])
        lead = self._supported(abs(others[rival] - solution.value))
        if self._error and not lead:
            return f"; it is too close to call against {rival}"
        return f", {number(lead)} better than {self._wording.rival(node, rival)}"

    def blocks(self) -> Iterator[Block]:
        yield from self.beliefs_now()
        yield from map(Paragraph, self.part.remarks)
        yield from self.outline()
        yield from self._options()
        yield from self.policy()
        yield from self.risk()
        yield from self.information()

    def beliefs_now(self) -> Iterator[Block]:
        steps = self.part.policy
        if self.part.request.given and steps and (beliefs := steps[0].posterior):
            likeliest = sorted(beliefs.items(), key=lambda belief: -belief[1])
            chances = listing([f"{state} {probability(p)}" for state, p in likeliest], most=6)
            yield Paragraph(f"The probabilities are now {chances}.")

    def outline(self) -> Iterator[Block]:
        if (root := self.part.outline) is not None and root.children:
            rows, worth = self.part.request.rows, measure(self.problem)
            yield Heading(f"Folded-back tree (* best choice; {worth} of the whole path)")
            yield Outline(self._supported_tree(root), rows and max(10, int(rows * _TREE_SHARE)))

    def _options(self) -> Iterator[Block]:
        solution, sign = self.part, self.problem.sign
        if not solution.options:
            return
        best = [solution.decision, *solution.ties]
        ranked = sorted(solution.options.items(), key=lambda o: (o[0] not in best, sign * o[1]))
        shown = ranked[: max(solution.request.rows or len(ranked), FEWEST_OPTIONS)]
        yield Heading("Options")
        rows: list[list[Cell]] = []
        for name, value in shown:
            if math.isinf(value):
                rows.append([name, None, "infeasible"])
                continue
            shortfall = self._supported(sign * (value - solution.value))
            rows.append([name, self._supported(value), "" if name in best else shortfall])
        yield Table(["option", measure(self.problem), "worse by"], rows, range(len(best)))
        yield from paragraph([cut_short("best", len(shown), len(ranked), "options", "options")])

    def policy(self, heading: str = "Policy") -> Iterator[Block]:
        solution, steps = self.part, self.part.policy
        first_only = len(steps) == 1 and solution.policy_complete and solution.decision
        if not steps or first_only or any(part.shows_policy for part in solution.parts):
            return
        if any(isinstance(step, Rule) for step in steps):
            yield from rule_blocks(solution, heading, self._error)
            return
        states = list(steps[0].posterior or ())
        known = [_condition(step, step.given) or "at the start" for step in steps]
        if max(map(len, known)) + sum(len(state) + 6 for state in states) > _ROOM_FOR_BELIEFS:
            states = []
        header = ["when", "decision", "choose", "chance", measure(self.problem)]
        rows = [
            [when, step.node or "", *_figures(step, states, self._error)]
            for when, step in zip(known, steps, strict=True)
        ]
        yield Heading(heading)
        yield Table([*header, *(f"P({state})" for state in states)], rows).without_empty()
        if not solution.policy_complete:
            yield Paragraph(
                f"The policy is cut at {len(steps):,} rows. --given answers for any point "
                "in it, --rows shows more, and --format csv gives all."
            )

    @property
    def _risky(self) -> bool:
        """Whether there is a risk profile to show."""
        return len(self.part.profile) > 1 and not any(p.hides_profile for p in self.part.parts)

    def risk(self) -> Iterator[Block]:
        """What may happen: at each node, to the total, and under each other first option."""
        nodes = self.part.nodes or {}
        if any(sum(map(bool, node.branches.values())) > 1 for node in nodes.values()):
            yield from node_blocks(nodes, self.problem.kind == "tree")
        yield from self._total()
        if is_risky(self.part):
            yield from risk_blocks(self.part)

    def _total(self) -> Iterator[Block]:
        solution, spread = self.part, self.part.spread
        if spread is None or not self._risky:
            return
        yield Heading("Risk profile: how the total may turn out")
        if len(solution.profile) <= _PROFILE_ROWS:
            yield Table(["total", "probability"], list(self._masses()))
        else:
            levels = [percent(float(level)) for level in spread.quantiles]
            yield Table(
                ["quantile", *levels], [["total", *map(self._supported, spread.quantiles.values())]]
            )
        sd = "infinite" if spread.sd is None else number(self._supported(spread.sd))
        mean, cvar = (number(self._supported(x)) for x in (spread.mean, spread.cvar))
        text = (
            f"Mean {mean}, standard deviation {sd}. "
            f"The worst {percent(spread.tail)} averages {cvar} (CVaR)."
        )
        if solution.expected_utility is not None:
            text += (
                f" Expected utility {number(solution.expected_utility)}; "
                f"risk premium {number(self._supported(solution.risk_premium or 0.0))}."
            )
        yield Paragraph(text)

    def _masses(self) -> Iterator[tuple[float, float]]:
        return ((mass["value"], mass["probability"]) for mass in self.part.profile)

    def information(self) -> Iterator[Block]:
        if not (worths := self.part.evpi_of):
            return
        yield Heading("Value of perfect information (EVPI): what knowing a node first is worth")
        if known := [(n, self._supported(x)) for n, x in worths.items() if x is not None]:
            yield Table(["chance node", "value of perfect information"], known)
        if unknown := [name for name, worth in worths.items() if worth is None]:
            yield Paragraph(
                f"No value is given for {listing(unknown)}, "
                "whose probabilities depend on what came before."
            )

    def sheets(self) -> dict[str, Sheet]:
        solution = self.part
        states = list(solution.policy[0].posterior or ()) if solution.policy else []
        best = [solution.decision, *solution.ties]
        header = ["node", "given", "choose", "probability", "value"]
        steps = (
            [step.node, evidence(step.given, step.ranges), *_figures(step, states)]
            for step in solution.policy
        )
        options = ((name, if_feasible(x), name in best) for name, x in solution.options.items())
        found = {
            "policy": sheet_of([*header, *(f"posterior.{state}" for state in states)], steps),
            "options": sheet_of(["option", "value", "best"], options),
            "profile": sheet_of(["value", "probability"], self._masses()),
        }
        if solution.risks:
            found["risks"] = risk_sheet(solution)
        if solution.nodes:
            found["nodes"] = node_sheet(solution.nodes)
        if solution.evpi_of:
            found["information"] = sheet_of(["node", "evpi"], solution.evpi_of.items())
        return found if solution.policy else {"profile": found["profile"]} | found

    def charts(self) -> Iterator[Chart]:
        if (root := self.part.outline) is not None and root.children:
            tree = TreePicture(pruned(self._supported_tree(root), _DRAWN_BRANCHES, _DRAWN_DEPTH))
            title = f"Folded-back tree: {measure(self.problem)} of the whole path"
            # The report has a tree that folds, so it needs no picture of one.
            yield Chart("tree", title, tree.draw, tree.height, in_report=False)
        if chosen := self._chosen_branches():
            tree = TreePicture(self._supported_tree(chosen))
            title = f"The policy: only the chosen branches, with the {measure(self.problem)}"
            yield Chart("policy", title, tree.draw, tree.height, in_report=False)
        overlaid = len(self.part.risks) > 1
        if self.part.profile:
            title = "Risk profile of the best policy"
            yield Chart("profile", title, self._profile, 3.2, self._risky and not overlaid)
        if self.part.risks:
            yield risk_chart(self.part, is_risky(self.part) and overlaid)

    def _chosen_branches(self) -> Branch | None:
        """From the outline if that has every row of the policy, and otherwise from the rows."""
        solution, steps = self.part, self.part.policy
        # A policy over states has its map.
        mapped = any(isinstance(part, Actions) for part in solution.parts)
        if not steps or mapped or any(isinstance(step, Rule) for step in steps):
            return None
        root = solution.outline and pruned(
            _chosen(solution.outline), _DRAWN_BRANCHES, _POLICY_DEPTH
        )
        if root and _choices(root) >= len(steps):
            return root
        rows = []
        for step in steps[:_POLICY_ROWS]:
            told = self._wording.choice(step.node, step.choose)
            choice = Branch(told, "end", None, step.value, chosen=True)
            when = _condition(step, step.given) or "at the start"
            rows.append(
                Branch(when, "decision", None, step.value, step.probability, False, [choice])
            )
        return Branch("", "end", None, 0.0, children=rows, more=len(steps) - len(rows))

    def _profile(self, plot: Plot) -> None:
        axes, spread = plot.axes, self.part.spread
        assert spread is not None
        values, chances = np.array(list(self._masses())).T
        total = with_unit(f"total {loss_or_payoff(self.problem)}", self.problem)
        if len(values) <= _PROFILE_BARS:
            axes.vlines(values, 0, chances, color=BLUE, linewidth=6 if len(values) < 10 else 2)
            plot.name_axes(total, "probability")
        else:
            below = np.cumsum(chances)
            axes.step(values, below, where="post", color=BLUE)
            plot.name_axes(total, "probability of this or less")
            ends = np.searchsorted(below, [_UNDRAWN, 1 - _UNDRAWN])
            low, high = values[ends.clip(max=len(values) - 1)]
            low, high = min(low, spread.mean), max(high, spread.mean)
            if low < high:
                axes.set_xlim(low - 0.03 * (high - low), high + 0.03 * (high - low))
        axes.set_ylim(bottom=0)
        mean, cvar = (number(self._supported(x)) for x in (spread.mean, spread.cvar))
        plot.vertical(spread.mean, f"mean {mean}", linestyle="--")
        worst = f"mean of the worst {percent(spread.tail)}: {cvar}"
        plot.vertical(spread.cvar, worst, color=RED, linestyle=":", linewidth=1.5)


def if_feasible(value: float | None) -> float | None:
    """None for the value of an option that cannot meet the constraints."""
    return value if value is not None and math.isfinite(value) else None


def later_choices(decision: str | None, steps: Sequence[Step]) -> list[tuple[str, str]]:
    """What is chosen after the first `decision`, and on seeing what."""
    return [
        (f"{step.node} = {step.choose}" if step.node else step.choose, _condition(step, seen))
        for step, seen in later_steps(steps, decision is not None)
    ]


def _condition(step: Step, seen: Mapping[str, str | Mapping[str, int]]) -> str:
    """When a step is taken, as far as `seen` and its ranges tell."""
    parts = [evidence(seen, step.ranges), "the values favour it" * step.vague]
    return ", ".join(filter(None, parts))


def _figures(step: Step, states: Sequence[str], error: float = 0.0) -> list[Cell]:
    beliefs, value = step.posterior or {}, rounded(step.value, error)
    return [step.choose, step.probability, value, *[beliefs[state] for state in states]]


def _chosen(branch: Branch) -> Branch:
    """Without the options that are not taken, and the outcomes that cannot happen."""
    kept = [x for x in branch.children if follows(branch, x) and x.probability != 0]
    more = 0 if kept and branch.kind == "decision" else branch.more
    return branch._replace(children=[*map(_chosen, kept)], more=more)


def _choices(branch: Branch) -> int:
    return branch.chosen + sum(map(_choices, branch.children))


class AccuracyPage(Page[Accuracy, Result]):
    """How closely points stood for the distributions of continuous nodes."""

    shows = Accuracy

    def error(self) -> float | None:
        return self.part.discretisation["error"]

    def blocks(self) -> Iterator[Block]:
        part = self.part
        points, error = part.discretisation["points"], part.discretisation["error"]
        if error is None:
            return
        joint = "joint " if part.mesh.joint else ""
        text = (
            f"Distributions are taken at {points:,} {joint}points, "
            f"which leaves an error of up to about {number(error, 2)} in the value."
        )
        if part.unmet:
            text += (
                " It has not settled, and the error may be larger: a condition in "
                f"{listing(map(repr, part.unmet), most=3)} "
                "was the same at every point. That is harmless only if it cannot be otherwise."
            )
        elif not part.discretisation["settled"]:
            text += " That is over 0.2% of the amounts, so it has not settled."
        yield Paragraph(text)


PAGES = (SolutionPage, ActionsPage, FrontierPage, AccuracyPage)

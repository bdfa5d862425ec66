"""The solution of a table, a tree or a diagram."""

from collections.abc import Iterator

from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.solution import Solution
from bayesdec_cli.model.errors import listing
from bayesdec_cli.show.document import (
    Block,
    Cell,
    Heading,
    Outline,
    Paragraph,
    Sheet,
    Table,
    Verdict,
    sheet_of,
)
from bayesdec_cli.show.recommendation import condition, recommendation
from bayesdec_cli.show.words import evidence, measure, number, percent, probability

# Of --rows, the tree takes this share: a deep tree is read less easily than a table.
_TREE_SHARE = 0.4
_PROFILE_ROWS = 12
# Posteriors are shown only where they fit beside the evidence.
_ROOM_FOR_BELIEFS = 56


def blocks(solution: Solution, result: Result) -> Iterator[Block]:
    yield Verdict(recommendation(solution))
    yield from beliefs_now(solution)
    yield from map(Paragraph, solution.remarks)
    yield from outline(solution)
    if solution.options:
        yield from _options(solution, measure(solution.problem))
    yield from policy(solution)
    yield from risk_and_information(solution)


def beliefs_now(solution: Solution) -> Iterator[Block]:
    if solution.request.given and solution.policy and (beliefs := solution.policy[0].posterior):
        likeliest = sorted(beliefs.items(), key=lambda belief: -belief[1])
        chances = listing([f"{state} {probability(p)}" for state, p in likeliest], most=6)
        yield Paragraph(f"The probabilities are now {chances}.")


def outline(solution: Solution) -> Iterator[Block]:
    if solution.outline is not None and solution.outline.children:
        rows, worth = solution.request.rows, measure(solution.problem)
        yield Heading(f"Folded-back tree (* best choice; {worth} of the whole path)")
        yield Outline(solution.outline, rows and max(10, int(rows * _TREE_SHARE)))


def policy(solution: Solution, heading: str = "Policy") -> Iterator[Block]:
    first_only = len(solution.policy) == 1 and solution.policy_complete and solution.decision
    as_boundary = any(part.view == "stopping" for part in solution.parts)
    if solution.policy and not first_only and not as_boundary:
        yield Heading(heading)
        yield from _policy(solution, measure(solution.problem))


def risk_and_information(solution: Solution) -> Iterator[Block]:
    yield from _risk(solution)
    if solution.evpi_of:
        yield Heading("What it is worth to know a chance node before deciding")
        known = {name: worth for name, worth in solution.evpi_of.items() if worth is not None}
        if known:
            yield Table(["chance node", "value of perfect information"], list(known.items()))
        if unknown := [name for name in solution.evpi_of if name not in known]:
            yield Paragraph(
                f"No value is given for {listing(unknown)}, "
                "whose probabilities depend on what came before."
            )


def _options(solution: Solution, worth: str) -> Iterator[Block]:
    sign = solution.problem.sign
    best = [solution.decision, *solution.ties]
    ranked = sorted(solution.options.items(), key=lambda o: (o[0] not in best, sign * o[1]))
    shown = ranked[: max(solution.request.rows or len(ranked), 10)]
    yield Heading("Options")
    yield Table(
        ["option", worth, "worse by"],
        [(name, v, "" if name in best else sign * (v - solution.value)) for name, v in shown],
        range(len(best)),
    )
    if len(shown) < len(ranked):
        yield Paragraph(f"The best {len(shown):,} of {len(ranked):,} options; --rows shows more.")


def _policy(solution: Solution, worth: str) -> Iterator[Block]:
    named = any(step.node for step in solution.policy)
    states = list(solution.policy[0].posterior or ())
    known = [condition(step, step.given) or "at the start" for step in solution.policy]
    if max(map(len, known)) + sum(len(state) + 6 for state in states) > _ROOM_FOR_BELIEFS:
        states = []
    yield Table(
        ["when", *["decision"] * named, "choose", "chance", worth, *[f"P({s})" for s in states]],
        [
            [
                when,
                *[step.node or ""] * named,
                step.choose,
                step.probability,
                step.value,
                *[(step.posterior or {})[state] for state in states],
            ]
            for when, step in zip(known, solution.policy, strict=True)
        ],
    )
    if not solution.policy_complete:
        yield Paragraph(
            f"The policy is cut at {len(solution.policy):,} rows. --given answers for any point "
            "in it, --rows shows more, and --format csv gives all."
        )


def _risk(solution: Solution) -> Iterator[Block]:
    spread = solution.spread
    if len(solution.profile) < 2:
        return
    yield Heading("Risk profile")
    if len(solution.profile) <= _PROFILE_ROWS:
        rows = [(mass["value"], mass["probability"]) for mass in solution.profile]
        yield Table(["total", "probability"], rows)
    else:
        quantiles = spread.quantiles
        yield Table(
            ["quantile", *[percent(float(q)) for q in quantiles]], [["total", *quantiles.values()]]
        )
    sd = "infinite" if spread.sd is None else number(spread.sd)
    text = (
        f"Mean {number(spread.mean)}, standard deviation {sd}. "
        f"The worst {percent(spread.tail)} averages {number(spread.cvar)} (CVaR)."
    )
    if solution.expected_utility is not None:
        text += (
            f" Expected utility {number(solution.expected_utility)}; "
            f"risk premium {number(solution.risk_premium)}."
        )
    yield Paragraph(text)


def sheets(solution: Solution, result: Result) -> dict[str, Sheet]:
    states = list(solution.policy[0].posterior or ()) if solution.policy else []
    best = [solution.decision, *solution.ties]

    def steps() -> Iterator[list[Cell]]:
        for step in solution.policy:
            when = evidence(step.given, step.ranges)
            beliefs = (step.posterior or {}).values()
            yield [step.node, when, step.choose, step.probability, step.value, *beliefs]

    header = ["node", "given", "choose", "probability", "value"]
    found = {
        "policy": sheet_of([*header, *[f"posterior.{state}" for state in states]], steps()),
        "options": sheet_of(
            ["option", "value", "best"],
            ((name, value, name in best) for name, value in solution.options.items()),
        ),
        "profile": sheet_of(
            ["value", "probability"], ((m["value"], m["probability"]) for m in solution.profile)
        ),
    }
    if solution.evpi_of:
        found["information"] = sheet_of(["node", "evpi"], solution.evpi_of.items())
    return found if solution.policy else {"profile": found["profile"]} | found

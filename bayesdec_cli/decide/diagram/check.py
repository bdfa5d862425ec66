"""Rows of zeros that can be reached, which only an elimination finds."""

from bayesdec_cli.decide.diagram.network import Network, network_of
from bayesdec_cli.decide.diagram.queries import possible
from bayesdec_cli.model.diagram import Diagram, blank_row_error
from bayesdec_cli.model.errors import Faults


def check(problem: Diagram) -> None:
    if any(node.blank_rows for node in problem.nodes):
        check_blank_rows(network_of(problem.bind({})))


def check_blank_rows(network: Network) -> None:
    faults = Faults()
    for node in network.problem.nodes:
        if node.blank_rows:
            occurs = possible(network, node.parents)
            for entry in node.blank_rows:
                if occurs[entry.at].any():
                    faults.found += blank_row_error(entry.cell).faults
    faults.check()

"""The diagram itself has a picture, and nothing to print."""

from collections.abc import Iterable

from bayesdec_cli.decide.result import Part, Result
from bayesdec_cli.show.document import Block


def blocks(part: Part, result: Result) -> Iterable[Block]:
    return ()

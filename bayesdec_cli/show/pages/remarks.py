"""What the pages of regressions, comparisons and groups all have to say."""

import math

from bayesdec_cli.show.words import counted, number


def cut(which: str, shown: int, count: int, noun: str) -> str:
    more = "--rows shows more, and --format csv all"
    return f"The {which} {shown:,} of {count:,} {noun} are shown; {more}."


def factor(log: float) -> str:
    if math.isfinite(log) and abs(log) > 700:
        return f"10^{number(log / math.log(10), 5)}"
    return number(math.exp(log), 4)


def training(count: int, size: int, error: float | None) -> str:
    """`error` is the largest standard error of a probability, where samples were drawn."""
    samples = f"{counted(count, 'training sample')} of {counted(size, 'row')}"
    if error is None:
        return f"They average over all {samples}; probabilities follow the arithmetic one."
    return (
        f"They average over {samples}, drawn at random; probabilities follow the arithmetic one, "
        f"with standard errors of up to {number(error, 2)}."
    )

"""Better hints for faults that a shared reader found."""

from collections.abc import Iterable

from bayesdec_cli.model.errors import Fault, Faults


def hinted(faults: Faults, names: Iterable[str], hint: str) -> list[Fault]:
    """The faults, with `hint` on each use of one of `names`, which exist but not there."""
    unknown = {f"unknown name '{name}'" for name in names}
    return [f._replace(hint=hint) if f.message in unknown else f for f in faults.found]

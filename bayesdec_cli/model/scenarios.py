"""Scenarios: named settings of the parameters, such as subgroups of patients or another price."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from bayesdec_cli.core.errors import Place, ProblemError
from bayesdec_cli.core.expression import Expression, Number, names_of
from bayesdec_cli.model.parameters import Parameters


class Scenario(NamedTuple):
    """`weight` is its share of the population. In its own setting, a name is its usual value."""

    settings: Mapping[str, Number]
    place: Place
    weight: Number | None = None
    description: str | None = None

    def applied(self, parameters: Parameters) -> Parameters:
        return parameters.set({name: self._number(name, parameters) for name in self.settings})

    def overruled(self, names: Collection[str]) -> "Scenario":
        """Without the settings that would undo `--set` of these names."""
        pairs = self.settings.items()
        return self._replace(
            settings={n: x for n, x in pairs if n not in names or n in names_of(x)}
        )

    def _number(self, name: str, parameters: Parameters) -> Number:
        number, usual = self.settings[name], parameters.declared[name]
        if not isinstance(number, Expression) or name not in number.names:
            return number
        if usual.distribution is not None or usual.value is None:
            hint = "multiply it by a parameter of its own, such as 'factor: 1', and set that"
            message = f"'{name}' has a distribution, which a setting in terms of it would lose"
            raise ProblemError(message, number.place, hint)
        from bayesdec_cli.core.algebra import substitute, term_of

        term = substitute(number.term, {name: term_of(usual.value)})
        written_out = Expression(term, number.text, number.place)
        return written_out if written_out.names else float(written_out({}))

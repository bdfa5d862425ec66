"""What a result does by itself in Python: it prints briefly, displays as HTML, and gives tables."""

from typing import Any

from bayesdec_cli.kinds.registry import document_of
from bayesdec_cli.model.result import Result, View


class ResultView(View):
    def brief(self, result: Result) -> str:
        from bayesdec_cli.show.words import printable

        return printable(document_of(result).verdict())

    def html(self, result: Result) -> str:
        from bayesdec_cli.show.html import to_fragment

        return to_fragment(document_of(result))

    def names(self, result: Result) -> list[str]:
        return list(document_of(result).sheets())

    def records(self, result: Result, name: str | None) -> list[dict[str, Any]]:
        sheet = document_of(result).sheet(name)
        # A column that is named after a state or an option may repeat the name of another.
        keys: list[str] = []
        for key in sheet.header:
            while key in keys:
                key += "_"
            keys.append(key)
        return [dict(zip(keys, row, strict=True)) for row in sheet.rows()]

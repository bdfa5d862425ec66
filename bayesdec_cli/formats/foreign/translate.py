"""Other programs' files, translated to our YAML. That text is then read like any other."""

from bayesdec_cli.core.errors import Place, ProblemError, Source
from bayesdec_cli.formats.files import decode
from bayesdec_cli.formats.foreign.draft import Draft


def translate(content: bytes, name: str, tree: int | None = None) -> Source:
    draft = Draft(Place(Source(name)))
    if content.lstrip(b"\0\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"{"):
        from bayesdec_cli.formats.foreign.silver_decisions import read_silver

        read_silver(decode(content, name), tree, draft)
    else:
        from bayesdec_cli.formats.foreign.networks import parse_xml, read_bifxml, read_xdsl

        root = parse_xml(content, draft.place.source)
        reader = {"bif": read_bifxml, "smile": read_xdsl}.get(root.tag)
        if reader is None:
            message = f"this XML starts with <{root.tag}>, so it is neither BIFXML nor XDSL"
            raise ProblemError(message, root.place)
        reader(root, draft)
    return Source(f"{name} (as YAML)", draft.text())

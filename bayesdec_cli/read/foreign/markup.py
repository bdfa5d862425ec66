"""XML as elements that know their place, which ElementTree's do not."""

from xml.parsers import expat

from bayesdec_cli.model.errors import Limit, Place, ProblemError, Source

XML_NESTING = Limit("levels of nesting in XML", 100)

# Windows programs declare ISO-8859-1 and write cp1252, whose ’ and € then arrive as control codes.
_WINDOWS = {code: bytes([code]).decode("cp1252", "ignore") or code for code in range(0x80, 0xA0)}


class Element:
    """Tags and attribute names are in lower case."""

    def __init__(self, tag: str, attributes: dict[str, str], place: Place) -> None:
        self.tag = tag.lower()
        self.attributes = {name.lower(): _mended(value) for name, value in attributes.items()}
        self.place = place
        self.children: list[Element] = []
        self.pieces: list[str] = []

    @property
    def text(self) -> str:
        return _mended("".join(self.pieces)).strip()

    def all(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]

    def first_text(self, tag: str) -> str:
        return next((child.text for child in self.all(tag)), "")


def _mended(text: str) -> str:
    return text if text.isascii() else text.translate(_WINDOWS)


def parse_xml(content: bytes, source: Source) -> Element:
    """The parser obeys the encoding that the file declares."""
    parser = expat.ParserCreate()
    parser.buffer_text = True
    open_ = [Element("", {}, Place(source))]

    def here() -> Place:
        return Place(source, parser.CurrentLineNumber, parser.CurrentColumnNumber + 1)

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = Element(tag, attributes, here())
        XML_NESTING.check(len(open_), element.place)
        open_[-1].children.append(element)
        open_.append(element)

    def entity(name: str, *details: object) -> None:
        raise ProblemError(f"XML entities are not supported: '{name}'", here())

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: open_.pop()
    parser.CharacterDataHandler = lambda text: open_[-1].pieces.append(text)
    parser.EntityDeclHandler = entity
    try:
        parser.Parse(content, True)
    except ProblemError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise ProblemError(f"not valid XML: {str(error).partition(': line')[0]}", here()) from None
    return open_[0].children[0]

"""Numbers from spreadsheets: workbooks, matrices, life tables, ready samples and scenarios."""

from string import ascii_uppercase
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from case import Case, Family, Peer, Refusal, write

_OFFICE = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_OFFICE}/spreadsheetml/2006/main"'
_LINK = (
    f'<Relationships xmlns="{_OFFICE}/package/2006/relationships"><Relationship Id="r1" '
    f'Type="{_OFFICE}/officeDocument/2006/relationships/{{}}" Target="{{}}"/></Relationships>'
)


def save_workbook(folder, corner, pieces):
    """`data.xlsx`, with one sheet whose rows are these pieces of XML."""
    with ZipFile(folder / "data.xlsx", "w", ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("_rels/.rels", _LINK.format("officeDocument", "xl/workbook.xml"))
        book.writestr("xl/_rels/workbook.xml.rels", _LINK.format("worksheet", "worksheets/1.xml"))
        book.writestr(
            "xl/workbook.xml",
            f'<workbook {_MAIN} xmlns:r="{_OFFICE}/officeDocument/2006/relationships">'
            '<sheets><sheet name="Data" sheetId="1" r:id="r1"/></sheets></workbook>',
        )
        with book.open("xl/worksheets/1.xml", "w") as sheet:
            sheet.write(f'<worksheet {_MAIN}><dimension ref="A1:{corner}"/><sheetData>'.encode())
            for piece in pieces:
                sheet.write(piece.encode())
            sheet.write(b"</sheetData></worksheet>")


def workbook(rows, folder):
    """A response and 19 predictors."""
    rng, letters = np.random.default_rng(0), ascii_uppercase[:20]
    table = rng.normal(size=(rows, 20))
    table[:, 0] += 20 + table[:, 1::3].sum(axis=1)
    names = ["y", *(f"x{at}" for at in range(1, 20))]
    header = "".join(
        f'<c r="{letter}1" t="inlineStr"><is><t>{name}</t></is></c>'
        for letter, name in zip(letters, names, strict=True)
    )
    cells = "".join(f'<c r="{letter}{{0}}"><v>%.5f</v></c>' for letter in letters)
    row = f'<row r="{{0}}">{cells}</row>'
    lines = (row.format(at) % tuple(line) for at, line in enumerate(table.tolist(), 2))
    save_workbook(folder, f"T{rows + 1}", [f'<row r="1">{header}</row>', *lines])
    return write(folder, f"data: data.xlsx\nregression: {{response: y, predict: {[0.5] * 19}}}\n")


def matrix(states, folder):
    """The payoffs of 100 actions."""
    names, table = (
        [f"s{at}" for at in range(states)],
        np.random.default_rng(1).random((100, states)),
    )
    rows = (f"a{at},{','.join(map(str, row))}\n" for at, row in enumerate(table.round(4).tolist()))
    write(folder, f",{','.join(names)}\n{''.join(rows)}", "payoff.csv")
    write(folder, "name,chance\n" + "".join(f"{name},1\n" for name in names), "states.csv")
    actions = ", ".join(f"a{at}" for at in range(100))
    text = f"states: states.csv\nprior: uniform\nactions: [{actions}]\npayoff: payoff.csv\n"
    return write(folder, text)


_TREATMENT = """
willingness_to_pay: 20000
tree:
  decision: treatment
  options:
    wait: {effect: 1 - risk * harm}
    treat: {cost: price, effect: 1 - risk * harm * ratio}
"""


def ready_sample(rows, folder):
    draws = np.random.default_rng(2).lognormal([-2, -1, -0.5, 6], 0.3, (rows, 4))
    np.savetxt(
        folder / "draws.csv", draws, "%.5g", ",", header="risk,harm,ratio,price", comments=""
    )
    return write(folder, "draws: draws.csv" + _TREATMENT)


def scenarios(count, folder):
    text = 'parameters: {risk: 0.1, price: 400, harm: {distribution: "beta(4, 6)"}, ratio: harm}\n'
    named = (f"  s{at}: {{set: {{risk: {at / count}}}, weight: 1}}\n" for at in range(count))
    return write(folder, f"{text}scenarios:\n{''.join(named)}{_TREATMENT}")


def life_table(years, folder):
    """As the Human Mortality Database lays it out."""
    ages = [*map(str, range(110)), "110+"]
    rows = (
        f"{year:6} {age:>6} {sex:>4} {min(1e-4 * 1.09**at, 1):10.5f}\n"
        for year in range(years)
        for sex in "FM"
        for at, age in enumerate(ages)
    )
    write(
        folder, "Life tables (period 1x1)\n\n  Year    Age  Sex   qx\n" + "".join(rows), "life.txt"
    )
    table = "{file: life.txt, key: [year, age, sex], levels: {sex: [F, M]}}"
    states = '{alive: {payoff: 1, to: {alive: rest, dead: "q(cycle, 60 + cycle, 1)"}}, dead: {}}'
    cohort = f"{{markov: life, cycles: 50, states: {states}}}"
    return write(folder, f"tables: {{q: {table}}}\ntree: {cohort}\n")


_REGRESSION = "data: data.xlsx\nregression: {response: y}\n"


def unpacks_too_far(folder):
    save_workbook(folder, "A1", [" " * 1_000_000] * 257)
    return write(folder, _REGRESSION)


def stray_cell(folder):
    rows = (f'<row r="{row}"><c r="{at}{row}"><v>1</v></c></row>' for at, row in _FAR_APART)
    save_workbook(folder, "XFD1048576", rows)
    return write(folder, _REGRESSION)


_FAR_APART = (("A", 1), ("XFD", 1_048_576))
PANDAS = (Peer("pandas with calamine, and statsmodels", "pandas_workbook.py"),)
SOLVE = ("solve --format json",)

CASES = [
    Case("workbook, 100,000 rows by 20", lambda folder: workbook(10**5, folder), peers=PANDAS),
]

FAMILIES = [
    Family("workbook, rows of 20 columns", workbook, 50, 10_000, SOLVE, PANDAS),
    Family("matrix in a file, states for 100 actions", matrix, 3, 300, SOLVE),
    Family("life table, years", life_table, 1, 30, SOLVE),
    Family("ready sample, rows", ready_sample, 100, 10_000, ("solve", "sensitivity --draws all")),
    Family("scenarios, each averaged", scenarios, 2, 30, ("scenarios",)),
]

REFUSALS = [
    Refusal("bytes in an unpacked workbook", unpacks_too_far),
    Refusal("cells from A1 to the last of a sheet", stray_cell),
]

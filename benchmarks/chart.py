"""`python -m benchmarks.chart` draws docs/speed.svg from the tables of docs/performance.md."""

from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"

_LABEL = 96
_PANEL = 250
_BAR = 165
_ROW = 24
_HEAD = 54

Panels = dict[str, dict[str, int]]  # by each panel's title, the rate of each loader


def main() -> None:
    manual = (DOCS / "performance.md").read_text()
    arrays = _panels(_table(manual, "## Reading from disk"), skipped=["copy in memory"])
    crops = _table(manual, "## JPEG crops")
    crops = [crops[0], *(row for row in crops if row[0] in ("tarlake", "webdataset and Pillow"))]
    jpegs = _panels([[row[0].removesuffix(" and Pillow"), *row[1:]] for row in crops], skipped=[])
    video = {
        read: {"tarlake": _rate(ours), "PyAV": _rate(theirs)}
        for name, read, ours, theirs, *_ in _table(manual, "## Video and sound")[1:3]
    }
    sections = {
        "Arrays a second, shuffled from the page cache in one process": arrays,
        "Random resized crops of JPEGs, a second of CPU time": jpegs,
        "Video at 224×224, a second of CPU time": video,
    }
    parts = []
    top = 0
    for title, panels in sections.items():
        parts += _section(title, panels, top)
        top += _HEAD + _ROW * len(next(iter(panels.values()))) + 12
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LABEL + _PANEL * len(arrays)}" height="{top}" '
        'font-family="sans-serif" font-size="13" fill="#222">'
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>'
    )
    (DOCS / "speed.svg").write_text("\n".join([head, *parts, "</svg>\n"]))


def _table(manual: str, heading: str) -> list[list[str]]:
    """The header and the rows of the first table under a heading."""
    text = manual[manual.index("\n|", manual.index(heading)) :].partition("\n\n")[0]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.strip().split("\n"))
    return [header, *rows]


def _panels(table: list[list[str]], skipped: list[str]) -> Panels:
    header, *rows = table
    return {
        title: {row[0]: _rate(row[column]) for row in rows if row[0] not in skipped}
        for column, title in enumerate(header[1:], 1)
    }


def _rate(cell: str) -> int:
    return round(float(cell.split()[0].replace(",", "")))


def _section(title: str, panels: Panels, top: int) -> list[str]:
    parts = [f'<text x="8" y="{top + 20}" font-weight="bold">{escape(title)}</text>']
    for number, (name, rates) in enumerate(panels.items()):
        left = _LABEL + _PANEL * number
        parts.append(f'<text x="{left}" y="{top + _HEAD - 8}">{escape(name)}</text>')
        for row, (loader, rate) in enumerate(rates.items()):
            y = top + _HEAD + _ROW * row
            length = max(_BAR * rate // max(rates.values()), 1)
            colour = "#1f6fc5" if loader == "tarlake" else "#aab2bd"
            if not number:
                parts.append(f'<text x="8" y="{y + 14}">{escape(loader)}</text>')
            parts.append(f'<rect x="{left}" y="{y}" width="{length}" height="18" fill="{colour}"/>')
            parts.append(f'<text x="{left + length + 6}" y="{y + 14}">{rate:,}</text>')
    return parts


if __name__ == "__main__":
    main()

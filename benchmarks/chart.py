"""`python -m benchmarks.chart` draws docs/speed.svg from the first table of docs/performance.md."""

from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"

_LABEL, _PANEL, _BAR, _ROW, _TOP = 90, 250, 165, 24, 50


def main() -> None:
    lines = (DOCS / "performance.md").read_text().partition("| Loader")[2].partition("\n\n")[0].splitlines()
    (_, *sizes), _, *rows = (
        [cell.strip() for cell in line.split("|")[bool(at) : -1]] for at, line in enumerate(lines)
    )
    rates = {name: [int(cell.split()[0].replace(",", "")) for cell in cells] for name, *cells in rows[:-1]}
    width, height = _LABEL + _PANEL * len(sizes), _TOP + _ROW * len(rates) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        'font-size="13" fill="#222"><rect width="100%" height="100%" rx="6" fill="#fff"/>',
        '<text x="8" y="18" font-weight="bold">Samples a second, shuffled from disk in one process</text>',
    ]
    for panel, size in enumerate(sizes):
        left, most = _LABEL + _PANEL * panel, max(own[panel] for own in rates.values())
        parts.append(f'<text x="{left}" y="{_TOP - 8}">{size}</text>')
        for row, (name, own) in enumerate(rates.items()):
            top, length = _TOP + _ROW * row, max(_BAR * own[panel] // most, 1)
            colour = "#1f6fc5" if name == "tarlake" else "#aab2bd"
            parts += [f'<text x="8" y="{top + 14}">{name}</text>'] * (panel == 0)
            parts.append(f'<rect x="{left}" y="{top}" width="{length}" height="18" fill="{colour}"/>')
            parts.append(f'<text x="{left + length + 6}" y="{top + 14}">{own[panel]:,}</text>')
    (DOCS / "speed.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()

"""Draws the table of models in docs/performance.md as docs/performance.svg."""

from pathlib import Path

from runner import RUNTIMES

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = dict(zip(RUNTIMES, ("#0969da", "#e8a33d", "#8c959f", "#57606a"), strict=True))
LEFT, UNIT, BAR, TOP, LONGEST = 150, 200, 11, 50, 2.5


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-size="{size}">{words}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" fill="{colour}"/>'


def main() -> None:
    table = (DOCS / "performance.md").read_text().partition("| Model | Batch |")[2].partition("\n\n")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines()[2:]]
    width, height = LEFT + LONGEST * UNIT + 50, TOP + len(rows) * BAR * (len(RUNTIMES) + 1)
    parts = [
        box(0, 0, width, height, "white"),
        text(LEFT, 16, "Latency relative to the fastest peer; shorter is better"),
    ]
    for index, (name, colour) in enumerate(COLOURS.items()):
        parts += box(LEFT + 120 * index, 26, BAR, BAR, colour), text(LEFT + 120 * index + 16, 36, name)
    for index, (model, batch, *cells) in enumerate(rows):
        times, top = (
            [float(cell.split()[0]) for cell in cells[: len(RUNTIMES)]],
            TOP + index * BAR * (len(RUNTIMES) + 1),
        )
        parts.append(text(LEFT - 8, top + 2.4 * BAR, model if batch == "1" else f"{model}, batch {batch}", "end"))
        for place, (time, colour) in enumerate(zip(times, COLOURS.values(), strict=True)):
            ratio, y = time / min(times[1:]), top + place * BAR
            length, label = min(ratio, LONGEST) * UNIT, f"{ratio:.2f}" if ratio <= LONGEST else f"→ {ratio:.1f}"
            parts += box(LEFT, y, length, BAR - 1, colour), text(LEFT + length + 4, y + BAR - 2, label, size=10)
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" font-family="sans-serif">'
    (DOCS / "performance.svg").write_text("\n".join([head, *parts, "</svg>\n"]), "utf-8")


if __name__ == "__main__":
    main()

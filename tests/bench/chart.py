"""Draws the ratios in rows of `jm-bench --tsv` as an SVG chart, on a logarithmic scale.

python3 tests/bench/chart.py TITLE < rows.tsv > chart.svg
"""

import argparse
import math
import sys
from collections.abc import Iterable, Iterator
from html import escape
from typing import NamedTuple

WIDTH, MARGIN, HEADING, ROW, BAR, FOOTING = 820, 16, 48, 42, 20, 48
PLOT_LEFT, PLOT_RIGHT = 420, 750
INK, FAINT, GRID, BETTER, WORSE = "#1f2328", "#59636e", "#d1d9e0", "#0969da", "#bc4c00"


class Row(NamedTuple):
    case: str
    unit: str
    jm: float
    peer: float
    peer_name: str
    ratio: float


def read_rows(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("case\t"):
            continue
        try:
            case, unit, jm, peer, peer_name, ratio = line.split("\t")
            row = Row(case, unit, float(jm), float(peer), peer_name, float(ratio))
        except ValueError:
            sys.exit(f"chart.py: line {number} is not a row of jm-bench --tsv")
        if not 0 < row.ratio < math.inf:
            sys.exit(f"chart.py: line {number} has the ratio {row.ratio}, which cannot be drawn")
        yield row


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def text(x: float, y: float, words: str, colour: str = INK, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" style="{style}">{escape(words)}</text>'


def draw(title: str, rows: list[Row]) -> Iterator[str]:
    ratios = [row.ratio for row in rows]
    least, most = min(1, *ratios), max(2, *ratios)
    bottom = HEADING + ROW * len(rows)

    def x_of(ratio: float) -> float:
        return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * math.log(ratio / least) / math.log(most / least)

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + FOOTING}" '
        f'viewBox="0 0 {WIDTH} {bottom + FOOTING}" font-family="sans-serif" font-size="14">'
    )
    yield '<rect width="100%" height="100%" rx="6" fill="white"/>'
    yield text(MARGIN, 28, title, style="font-weight:bold")
    for tick in (digit * 10.0**power for power in range(-3, 7) for digit in (1, 2, 5)):
        if least <= tick <= most:
            yield f'<path d="M{x_of(tick):.0f} {HEADING}V{bottom}" stroke="{INK if tick == 1 else GRID}"/>'
            yield text(x_of(tick), bottom + 16, figure(tick), FAINT, "font-size:11px;text-anchor:middle")
    yield text(PLOT_LEFT, bottom + 36, "times as good as the peer (logarithmic)", FAINT, "font-size:12px")
    for index, row in enumerate(rows):
        top = HEADING + ROW * index
        left, right = sorted((x_of(1), x_of(row.ratio)))
        figures = f"{figure(row.jm)} {row.unit}; {row.peer_name}: {figure(row.peer)}"
        yield text(MARGIN, top + 18, row.case.replace("^3", "³"))
        yield text(MARGIN, top + 34, figures, FAINT, "font-size:12px")
        yield (
            f'<rect x="{left:.0f}" y="{top + (ROW - BAR) // 2}" width="{right - left:.0f}" height="{BAR}" '
            f'fill="{BETTER if row.ratio >= 1 else WORSE}"/>'
        )
        yield text(right + 6, top + 26, f"{figure(row.ratio)}×", style="font-weight:bold")
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description="Reads rows of jm-bench --tsv, and prints an SVG chart.")
    parser.add_argument("title", help="such as the hardware")
    title = parser.parse_args().title
    rows = list(read_rows(sys.stdin))
    if not rows:
        sys.exit("chart.py: there are no rows to draw")
    print(*draw(title, rows), sep="\n")


if __name__ == "__main__":
    main()

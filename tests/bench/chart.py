"""Draws the ratios in docs/performance.md, so that each figure is written only there."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
ROW = re.compile(r"(?m)^\| ([^|]+) \|[^|]*\| (\w+) \| [\d.]+ s \| ([\d.]+)x \|")
AXIS, DOUBLING, LINE = 400, 64, 24


def main():
    rows = ROW.findall((DOCS / "performance.md").read_text())
    height = LINE * (len(rows) + 2)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for number, (work, peer, ratio) in enumerate(rows, 1):
        length, y = DOUBLING * math.log2(float(ratio)), LINE * number
        colour = "#0f766e" if length > 0 else "#b45309"
        parts += [
            f'<text x="12" y="{y}">{escape(work)}, against {peer}</text>',
            f'<rect x="{AXIS + min(length, 0):.0f}" y="{y - 13}" width="{abs(length):.0f}"'
            f' height="17" fill="{colour}"/>',
            f'<text x="{AXIS + max(length, 0) + 6:.0f}" y="{y}">{ratio}x</text>',
        ]
    parts += [
        f'<path d="M{AXIS} 4V{height - 1.5 * LINE:.0f}" stroke="#444"/>',
        f'<text x="{AXIS}" y="{height - 16}" text-anchor="middle">as fast as the peer'
        " (logarithmic scale)</text>",
    ]
    (DOCS / "images" / "ratios.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{height}"'
        f' font-family="sans-serif" font-size="13">\n' + "\n".join(parts) + "\n</svg>\n"
    )


if __name__ == "__main__":
    main()

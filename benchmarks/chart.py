"""The race's speed-ups as an SVG bar chart, on a logarithmic scale around 1x."""

import math
from html import escape

LEFT, TOP, ROW, WIDTH = 250, 40, 20, 780
PIXELS_PER_DOUBLING = 100
COLOURS = ["#2b6cb0", "#2f855a", "#b7791f", "#6b46c1", "#718096"]


def _x(speedup):
    return LEFT + PIXELS_PER_DOUBLING * math.log2(speedup)


def _text(x, y, content, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(content)}</text>'


def bar_chart(results, title):
    bottom = TOP + ROW * len(results)
    groups = list(dict.fromkeys(result["group"] for result in results))
    parts = ['<rect width="100%" height="100%" fill="white"/>', _text(10, 22, title)]
    for tick in (1, 2, 4, 8, 16):
        parts.append(f'<path d="M{_x(tick):.0f} {TOP}V{bottom}" stroke="#ddd"/>')
        parts.append(_text(_x(tick), bottom + 16, f"{tick}x", "middle"))
    for index, result in enumerate(results):
        y, (start, end) = TOP + ROW * index, sorted([_x(1), _x(result["speedup"])])
        colour = COLOURS[groups.index(result["group"]) % len(COLOURS)]
        parts.append(
            f'<path d="M{start:.0f} {y + 10}H{end:.0f}" stroke="{colour}" stroke-width="14"/>'
        )
        parts.append(_text(LEFT - 40, y + 14, result["model"], "end"))
        parts.append(_text(end + 5, y + 14, f"{result['speedup']:.2f}x"))
    size = f'width="{WIDTH}" height="{bottom + 26}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])

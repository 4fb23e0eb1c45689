"""An SVG chart of KL divergence, on a logarithmic axis, against file size."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 720, 420, 70, 690, 50, 365
COLOURS = "#c2571a", "#1a5fb4"


class Point(NamedTuple):
    label: str
    megabytes: float
    divergence: float


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#333") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def elements(title: str, lines: Mapping[str, Sequence[Point]]) -> Iterator[str]:
    _, sizes, losses = zip(*(point for line in lines.values() for point in line), strict=True)
    left, right = 0.93 * min(sizes), 1.05 * max(sizes)
    low, high = min(losses) / 1.5, max(losses) * 1.5

    def x(size: float) -> float:
        return float(LEFT + (RIGHT - LEFT) * (size - left) / (right - left))

    def y(loss: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * math.log(loss / low) / math.log(high / low)

    yield f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>'
    yield text(WIDTH / 2, 28, title)
    yield text(WIDTH / 2, HEIGHT - 12, "File size, MB")
    label = text(-HEIGHT / 2, 20, "KL divergence (lower is better)")
    yield f'<g transform="rotate(-90)">{label}</g>'
    for loss in (digit * 10.0**power for power in range(-5, 2) for digit in (1, 2, 5)):
        if low <= loss <= high:
            yield f'<path d="M{LEFT} {y(loss):.0f}H{RIGHT}" stroke="#ddd"/>'
            yield text(LEFT - 8, y(loss) + 4, f"{loss:g}", "end")
    step = 10 ** math.floor(math.log10((right - left) / 2))
    for size in range(math.ceil(left / step) * step, int(right), step):
        yield f'<path d="M{x(size):.0f} {TOP}V{BOTTOM}" stroke="#ddd"/>'
        yield text(x(size), BOTTOM + 18, f"{size:,}")
    for index, (name, line) in enumerate(lines.items()):
        colour, places = COLOURS[index], [(x(p.megabytes), y(p.divergence)) for p in line]
        path = " ".join(f"{across:.1f},{down:.1f}" for across, down in sorted(places))
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield text(RIGHT - 10, TOP + 22 + 20 * index, f"\u25cf {name}", "end", colour)
        for point, (across, down) in zip(line, places, strict=True):
            yield f'<circle cx="{across:.1f}" cy="{down:.1f}" r="4" fill="{colour}"/>'
            if index == 0:
                yield text(across + 4, down - 9, point.label, "start")


def draw(title: str, lines: Mapping[str, Sequence[Point]]) -> str:
    """The first line's points are labelled."""
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, *elements(title, lines), "</svg>\n"])

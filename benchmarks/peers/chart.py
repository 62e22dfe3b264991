"""The results as two dot plots on logarithmic axes: KL to the float model, and seconds."""

import math

COLOURS = {"mpplanner": "#0072b2", "uniform": "#8a8a8a", "MCT": "#d55e00", "NNCF": "#cc79a7"}
PANELS = {"kl": "KL to the float model", "seconds": "Seconds"}
LEFT, TOP, PANEL, GAP, LINE = 170, 64, 300, 44, 22


def svg(records):
    rows = list(dict.fromkeys(record["row"] for record in records))
    width, height = LEFT + 2 * (PANEL + GAP), TOP + LINE * len(rows) + 24
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for index, (title, colour) in enumerate(COLOURS.items()):
        parts += [_dot(LEFT + 100 * index, 14, colour), _text(LEFT + 100 * index + 10, 18, title)]
    parts += [_text(LEFT - 14, TOP + LINE * i + 4, row, "end") for i, row in enumerate(rows)]
    for index, key in enumerate(PANELS):
        parts += _panel(records, rows, key, LEFT + index * (PANEL + GAP))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
    return "\n".join([head + ' font-family="sans-serif" font-size="12">', *parts, "</svg>\n"])


def _panel(records, rows, key, left):
    powers = [math.log10(record[key]) for record in records]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
    bottom = TOP + LINE * (len(rows) - 0.5)

    def x(power):
        return left + PANEL * (power - low) / (high - low)

    yield _text(left, TOP - 20, f"{PANELS[key]} (lower is better)")
    for power in range(low, high + 1):
        yield f'<path d="M{x(power):.0f} {TOP - LINE / 2}V{bottom}" stroke="#ccc"/>'
        yield _text(x(power), bottom + 16, f"{10.0**power:g}", "middle")
    for index in range(len(rows)):
        yield f'<path d="M{left} {TOP + LINE * index}h{PANEL}" stroke="#eee"/>'
    for record, power in reversed(list(zip(records, powers, strict=True))):
        colour = COLOURS[record["title"].split()[0]]
        yield _dot(x(power), TOP + LINE * rows.index(record["row"]), colour)


def _dot(x, y, colour):
    return f'<circle cx="{x:.0f}" cy="{y}" r="5" fill="{colour}" stroke="white"/>'


def _text(x, y, text, anchor="start"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{text}</text>'

"""Draws speed ratios as a bar chart in SVG."""

WIDTH, ROW, LEFT, TOP = 640, 26, 90, 40


def draw(ratios: dict[str, float]) -> str:
    height = TOP + ROW * len(ratios) + 28
    scale = (WIDTH - LEFT - 60) / max(1.0, *ratios.values())
    level = LEFT + scale
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="24" font-weight="bold">Speed of optask against the best peer</text>',
    ]
    for position, (name, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * position, ratio * scale
        colour = "#2b6cb0" if ratio >= 1 else "#c05621"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{max(LEFT + length, level) + 6:.0f}" y="{y + 14}">{ratio:.2f}×</text>',
        ]
    parts += [
        f'<path d="M{level:.0f} {TOP - 4}V{height - 26}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{level:.0f}" y="{height - 10}" text-anchor="middle">equal</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)

#!/usr/bin/env python3
"""Draws the output of `tmux capture-pane -p -e` as an SVG picture.

docs/question.svg is made from the screen that tests/agents/asking.rs saves:

    ARI_TEST_SCREEN=/tmp/screen cargo test --test agents asking::claude_code
    scripts/screen_to_svg.py /tmp/screen.waiting /tmp/screen.open > docs/question.svg
"""

import re
import sys
from html import escape
from pathlib import Path

CELL_WIDTH, CELL_HEIGHT, MARGIN, COLUMNS = 7.8, 17, 12, 120
BACKGROUND, FOREGROUND, FAINT = "#16181d", "#d8dee9", "#8b93a3"
COLOURS = {31: "#f07178", 32: "#98c379", 33: "#e5c07b", 36: "#56b6c2"}
# A longer run of empty rows is cut to this many.
MAX_EMPTY_ROWS = 1


def draw_row(line: str, top: float) -> str:
    parts, column, colour, bold, reverse = [], 0, FOREGROUND, False, False
    for codes, text in re.findall(r"(?:\x1b\[([0-9;]*)m)?([^\x1b]*)", line):
        # Colours from the large palettes keep the default.
        for code in map(int, re.findall(r"\d+", re.sub(r"[34]8;(5;\d+|2(;\d+){3})", "39", codes))):
            if code == 0:
                colour, bold, reverse = FOREGROUND, False, False
            bold, reverse = bold or code == 1, reverse or code == 7
            colour = {**COLOURS, 2: FAINT, 39: FOREGROUND}.get(code, colour)
        left, width = MARGIN + column * CELL_WIDTH, len(text) * CELL_WIDTH
        column += len(text)
        if reverse and text:
            box = f'x="{left:.1f}" y="{top}" width="{width:.1f}" height="{CELL_HEIGHT}"'
            parts.append(f'<rect {box} fill="{colour}"/>')
        if text.strip():
            style = f'fill="{BACKGROUND if reverse else colour}"' + ' font-weight="bold"' * bold
            place = f'x="{left:.1f}" y="{top + 13}" textLength="{width:.1f}"'
            # Browsers would collapse a run of plain spaces.
            shown = escape(text).replace(" ", "\N{NO-BREAK SPACE}")
            parts.append(f"<text {place} {style}>{shown}</text>")
    return "".join(parts)


def main() -> None:
    width, top, screens = round(COLUMNS * CELL_WIDTH + 2 * MARGIN), 0, []
    for name in sys.argv[1:]:
        rows: list[str] = []
        empty = 0
        captured = re.sub(r"\x1b\].*?\x1b\\", "", Path(name).read_text())
        for line in captured.rstrip().split("\n"):
            empty = 0 if re.sub(r"\x1b\[[0-9;]*m", "", line).strip() else empty + 1
            if empty <= MAX_EMPTY_ROWS:
                rows.append(draw_row(line, top + MARGIN + len(rows) * CELL_HEIGHT))
        height = len(rows) * CELL_HEIGHT + 2 * MARGIN
        frame = f'<rect y="{top}" width="{width}" height="{height}" rx="6" fill="{BACKGROUND}"/>'
        screens += [frame, *filter(None, rows)]
        top += height + MARGIN
    size = f'viewBox="0 0 {width} {top - MARGIN}" width="{width}"'
    font = 'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="13"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>')
    print(*screens, "</svg>", sep="\n")


if __name__ == "__main__":
    main()

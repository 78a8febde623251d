#!/usr/bin/env python3
"""Turn the JSON of compare.py into the Markdown table of docs/performance.md, and its chart.

python report.py RESULTS.json [CHART.svg]
"""

import json
import math
import sys
from html import escape
from pathlib import Path

PEERS = {"tensorflow": "TensorFlow", "tf2onnx": "ONNX Runtime", "openvino": "OpenVINO"}
LEFT, TOP, ROW, DOUBLING = 215, 46, 20, 82  # pixels

Results = dict[str, dict[str, dict[str, float]]]


def speed_up(row: dict[str, dict[str, float]]) -> float:
    return min(row[peer]["call"] for peer in PEERS if peer in row) / row["unflow"]["call"]


def table(results: Results) -> str:
    lines = [
        f"| Case | unflow | {' | '.join(PEERS.values())} | Speed-up | First, s | Restart, s | MiB |",
        "|---" + "|--:" * 8 + "|",
    ]
    for case, row in results.items():
        calls = [f"{row[engine]['call']:.3g}" if engine in row else "" for engine in ("unflow", *PEERS)]
        ours = row["unflow"]
        rest = [f"{speed_up(row):.2f}", f"{ours['first']:.2f}", f"{ours['restart']:.2f}", f"{ours['memory']:.0f}"]
        lines.append(f"| {' | '.join([case.replace('/batch', ', batch '), *calls, *rest])} |")
    return "\n".join(lines)


def chart(results: Results) -> str:
    """Bars on a logarithmic axis that starts at 1."""
    ratios = sorted(((speed_up(row), case) for case, row in results.items()), reverse=True)
    doublings = math.ceil(math.log2(ratios[0][0]))
    width, bottom = LEFT + DOUBLING * doublings + 60, TOP + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 28}" font-family="sans-serif" '
        'font-size="12"><rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-size="15">Speed of a call against the fastest peer of each case</text>',
    ]
    for power in range(doublings + 1):
        x = LEFT + DOUBLING * power
        parts.append(f'<path d="M{x} {TOP - 6}V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{2**power}x</text>')
    for number, (ratio, case) in enumerate(ratios):
        y, length = TOP + ROW * number, DOUBLING * math.log2(ratio)
        parts.append(f'<text x="{LEFT - 8}" y="{y + 11}" text-anchor="end">{escape(case)}</text>')
        parts.append(f'<path d="M{LEFT} {y + 7}h{length:.1f}" stroke="#2a6fb0" stroke-width="14"/>')
        parts.append(f'<text x="{LEFT + max(length, 0) + 5:.1f}" y="{y + 11}">{ratio:.2f}</text>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    measured = json.loads(Path(sys.argv[1]).read_text())
    print(table(measured))
    for path in sys.argv[2:]:
        Path(path).write_text(chart(measured))

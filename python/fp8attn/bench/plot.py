"""Charts of a benchmark's report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

#: Ours are blue, and peers grey.
STYLES = {
    "kernel": ("fp8attn", "#0b5fd0"),
    "bf16-in": ("fp8attn", "#0b5fd0"),
    "cudnn": ("cuDNN FP8", "#555555"),
    "fa3": ("FlashAttention-3 FP8", "#b0b0b0"),
    "quant+peer": ("quantize + FP8 peer", "#555555"),
    "sdpa": ("torch SDPA, BF16", "#b0b0b0"),
    "fa3-bf16": ("FlashAttention-3, BF16", "#555555"),
}
GRID_PANELS = {
    "The kernel alone": ("kernel", "cudnn", "fa3"),
    "BF16 in, quantizers included": ("bf16-in", "quant+peer", "sdpa"),
}


def _bars(axes: Axes, groups: Mapping[str, Mapping[str, float]], names: Sequence[str]) -> None:
    width = 0.8 / len(names)
    for index, name in enumerate(names):
        label, color = STYLES[name]
        places = [group - 0.4 + width * (index + 0.5) for group in range(len(groups))]
        heights = [values.get(name, 0) for values in groups.values()]
        axes.bar(places, heights, width, label=label, color=color)
    axes.set_xticks(range(len(groups)), list(groups))
    axes.spines[["top", "right"]].set_visible(False)


def _grid(section: Mapping[str, Any]) -> Figure:
    rows = [
        r for r in section["rows"] if r["case"]["family"] == section["rows"][0]["case"]["family"]
    ]
    sizes = sorted({row["case"]["head_size"] for row in rows})
    figure = Figure(figsize=(1 + 3.6 * len(sizes), 6), layout="constrained")
    panels = figure.subplots(len(GRID_PANELS), len(sizes), sharey=True, squeeze=False)
    for line, (title, names) in zip(panels, GRID_PANELS.items(), strict=True):
        for axes, size in zip(line, sizes, strict=True):
            groups = {
                f"{row['case']['length']}" + "\ncausal" * row["case"]["causal"]: {
                    name: result["tflops"] for name, result in row["results"].items()
                }
                for row in rows
                if row["case"]["head_size"] == size
            }
            _bars(axes, groups, names)
            axes.set_title(f"{title}; head size {size}")
        line[0].set_ylabel("TFLOP/s")
        line[0].legend(frameon=False, loc="upper left")
    panels[0][0].margins(y=0.15)
    return figure


def _models(section: Mapping[str, Any]) -> Figure:
    times = {name: row["milliseconds"] for name, row in section["rows"].items()}
    groups = {
        model: {name: row["sdpa"] / time for name, time in row.items()}
        for model, row in times.items()
        if "sdpa" in row
    }
    figure = Figure(figsize=(11.8, 4.2), layout="constrained")
    axes = figure.subplots()
    _bars(axes, groups, ("bf16-in", "fa3-bf16", "sdpa"))
    axes.set_xticks(range(len(groups)), list(groups), rotation=35, ha="right")
    axes.set(ylabel="Speed from BF16, relative to torch's SDPA", ylim=(0, 3))
    axes.legend(frameon=False)
    return figure


CHARTS = {"grid": _grid, "models": _models}


def draw(report: Mapping[str, Any], directory: Path) -> list[Path]:
    """Writes an SVG file for each section that has a chart."""
    paths = []
    style: Any = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "fp8attn"}
    for name, section in report["sections"].items():
        if name in CHARTS and section.get("rows"):
            with matplotlib.rc_context(style):
                figure = CHARTS[name](section)
                figure.suptitle(f"{report['card']}, {report['date']}")
                paths.append(directory / f"{name}.svg")
                figure.savefig(paths[-1], metadata={"Date": None, "Creator": None})
    return paths

"""A profile as one HTML page, which has no script and fetches nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nnkiln.tools.bench import plots
from nnkiln.tools.bench.markup import Markup, byte_size, tag
from nnkiln.tools.bench.plots import Kernels
from nnkiln.tools.bench.profile import ceiling_share
from nnkiln.tools.bench.roofline import plotted_steps, roofline_chart
from nnkiln.tools.bench.timing import duration
from nnkiln.tools.bench.workspace_map import WorkspaceMap

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
    """style-src 'unsafe-inline'">"""
)
_SLOWEST = 10


def write_page(name: str, report: dict[str, Any], memory: WorkspaceMap, weight_bytes: int) -> str:
    """`report` is what `bench --profile --json` prints."""
    kernels = Kernels(report["kernels"])
    inputs = ", ".join(f"{key} {list(shape)}" for key, shape in report["inputs"].items())
    setting = f"{report['cpu']}; target {report['target']}, threads={report['threads']}"
    tiles = {
        f"median of {report['runs']:,} calls": duration(report["p50_seconds"]),
        "99th percentile": duration(report["p99_seconds"]),
        "of this machine's ceiling": ceiling_share(kernels.rows),
        "workspace": byte_size(memory.bytes),
        "packed weights": byte_size(weight_bytes),
    }
    body = [
        tag("h1", name),
        tag("p", f"{setting}. Inputs: {inputs or 'none'}."),
        tag("div", (tag("div", tag("b", v), what) for what, v in tiles.items()), class_="tiles"),
        _race(report["race"]) if "race" in report else None,
        [_times(kernels), _roofline(kernels), _memory(kernels, memory)] if kernels.rows else None,
    ]
    style = tag("style", Markup(Path(__file__).with_suffix(".css").read_text("utf-8")))
    head = tag("head", Markup(_HEAD), tag("title", f"{name}: nnkiln profile"), style)
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _section(title: str, lead: str, *content: object) -> Markup:
    return tag("section", tag("h2", title), tag("p", lead), content)


def _scrolled(content: object) -> Markup:
    return tag("div", content, class_="scroll")


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """A heading starts with ">" over numbers, and with "*" over the column that takes the room."""
    kinds = [{">": "number", "*": "wide"}.get(heading[:1], "") for heading in headings]

    def line(element: str, cells: Iterable[object]) -> Markup:
        return tag("tr", (tag(element, c, class_=k) for c, k in zip(cells, kinds, strict=True)))

    head = line("th", (heading.lstrip(">*") for heading in headings))
    return _scrolled(tag("table", head, (line("td", row) for row in rows)))


def _swatch(colour: str) -> Markup:
    return tag("span", class_="swatch", style=f"background:{colour}")


def _race(rows: Sequence[dict[str, Any]]) -> Markup:
    longest = max(row["seconds"] for row in rows)

    def cells(row: dict[str, Any]) -> list[object]:
        colour = plots.COLOURS[-1 if "speedup" in row else 0]
        bar = f"width:{row['seconds'] / longest:.1%};background:{colour}"
        speedup = f"{row['speedup']:.2f}×" if "speedup" in row else ""
        figures = [duration(row["seconds"]), tag("div", class_="bar", style=bar), speedup]
        return [row["title"], *figures, row.get("outputs")]

    return _section(
        "Other runtimes",
        f"Each took {rows[0]['turns']} short turns, in one process and on the same inputs.",
        _table(["runtime", ">a call", "*", ">nnkiln's speed-up", "outputs"], map(cells, rows)),
    )


def _legend(kernels: Kernels, names: Iterable[str], with_shares: bool = False) -> Markup:
    shown, entries = set(names), []
    for name in filter(shown.__contains__, kernels.times):
        share = f" {kernels.times[name] / kernels.total:.1%} (×{kernels.counts[name]})"
        detail = tag("small", share) if with_shares else None
        entries.append(tag("span", _swatch(kernels.colours[name]), name, detail))
    return tag("div", entries, class_="legend")


def _times(kernels: Kernels) -> Markup:
    shares = (
        tag("span", style=f"flex:{time / kernels.total:.4f};background:{kernels.colours[name]}")
        for name, time in kernels.times.items()
    )
    count = len(kernels.rows)
    everything = [tag("summary", f"All {count} kernels, in order"), _rows(kernels, range(count))]
    return _section(
        "Time per kernel",
        f"{count} kernels take {duration(kernels.total)} in all, each timed by itself. The solid "
        "part of a bar is the least that this machine needs for its arithmetic or its memory; the "
        "pale part is the rest. Point at a mark to see the model's nodes that it computes.",
        tag("div", shares, class_="shares"),
        _legend(kernels, kernels.times, with_shares=True),
        _scrolled(plots.times_chart(kernels)),
        tag("h3", "Slowest first"),
        _rows(kernels, kernels.slowest[:_SLOWEST]),
        tag("details", everything) if count > _SLOWEST else None,
    )


def _rows(kernels: Kernels, steps: Iterable[int]) -> Markup:
    def cells(step: int) -> list[object]:
        row = kernels.rows[step]
        first, *others = row["nodes"] or [""]
        summary = tag("summary", f"{first} and {len(others)} more")
        return [
            step,
            [_swatch(kernels.colours[row["name"]]), row["name"]],
            duration(row["seconds"]),
            f"{row['seconds'] / kernels.total:.1%}",
            f"{row['gflops']:.1f}" if row["gflops"] else "",
            ceiling_share([row]),
            row["bound"],
            tag("details", summary, (tag("div", node) for node in others)) if others else first,
        ]

    headings = [">step", "kernel", ">time", ">share", ">GFLOP/s", ">of ceiling", "set by", "*nodes"]
    return _table(headings, map(cells, steps))


def _roofline(kernels: Kernels) -> Markup:
    shown = [kernels.rows[step] for step in plotted_steps(kernels)]
    if not shown:
        return _section("Roofline", "No kernel has a known number of multiply-adds.")
    share = sum(row["seconds"] for row in shown) / kernels.total
    return _section(
        "Roofline",
        f"The kernels that multiply, which take {share:.0%} of the time. A larger circle takes "
        "longer, and a number is a step. The lines are this machine's measured limits: memory sets "
        "a slope, which is lower for larger arrays, and arithmetic sets a flat roof. A "
        "multiply-add is two operations, integer or float.",
        _legend(kernels, (row["name"] for row in shown)),
        _scrolled(roofline_chart(kernels)),
    )


def _memory(kernels: Kernels, memory: WorkspaceMap) -> Markup:
    beside = "Inputs, outputs, weights and state lie elsewhere"
    beside += f", as do {memory.blocks} blocks that only a run can size." if memory.blocks else "."
    if not memory.buffers:
        return _section("Memory plan", f"The model needs no workspace. {beside}")
    in_use = plots.bytes_in_use(memory, len(kernels.rows))
    together = sum(buffer.bytes for buffer in memory.buffers)
    return _section(
        "Memory plan",
        f"{len(memory.buffers)} buffers of {byte_size(together)} in all share a workspace of "
        f"{byte_size(memory.bytes)}. Each is drawn at its offset, across the steps that need it, "
        f"in the colour of the kernel that writes it. Most is in use at step "
        f"{in_use.index(max(in_use))}: {byte_size(max(in_use))}. {beside}",
        _legend(kernels, (kernels.rows[buffer.writer]["name"] for buffer in memory.buffers)),
        _scrolled(plots.memory_chart(kernels, memory)),
    )

"""`nnkiln verify`: whether a compiled model answers rightly, and where it first does not."""

from __future__ import annotations

from typing import Any

import click

import nnkiln
from nnkiln.cli.hint_flags import hint_flags
from nnkiln.cli.options import json_option, load_and_cache_flags
from nnkiln.loading import internals
from nnkiln.tools.console import note
from nnkiln.tools.data.files import Hints
from nnkiln.tools.data.inputs import read_inputs
from nnkiln.tools.peers import PEERS

SAMPLES = 8
# Two rounding rules may part in only a few samples of a hundred.
ROUNDING_SAMPLES = 100


@click.command(short_help="Check a compiled model's answers against a reference.")
@click.argument("source", metavar="MODEL")
@click.argument("files", nargs=-1, metavar="[[NAME=]FILE]...")
@click.option(
    "--against",
    type=click.Choice(["reference", *(name for name in PEERS if name != "openvino")]),
    help="What to compare with.  [default: reference]",
)
@click.option("--layers", is_flag=True, help="Show every layer's difference, on one target.")
@click.option(
    "--roundings",
    is_flag=True,
    help="Compare TFLite Micro's rounding with that of LiteRT's reference, layer by layer.",
)
@click.option(
    "--samples",
    "count",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"How many seeded inputs.  [default: {SAMPLES}, or {ROUNDING_SAMPLES} for --roundings]",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For other seeded inputs.")
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0, max=1e9),
    metavar="SHARE",
    help="For floats, of a tensor's largest value.  [default: 1e-4; 1e-2 for float16]",
)
@json_option
@hint_flags
@load_and_cache_flags
def verify(
    source: str,
    files: tuple[str, ...],
    against: str | None,
    layers: bool,
    roundings: bool,
    count: int | None,
    seed: int,
    tolerance: float | None,
    as_json: bool,
    hints: Hints,
    options: dict[str, Any],
) -> None:
    """Compare the compiled model with a reference, and name the first node that differs.

    Every target that this machine runs is checked, on one thread and on several, unless --target
    and --threads choose. Inputs without a file get seeded values. The exit status is 1 if the
    outputs differ.
    """
    # The other commands do without the compiler's packages.
    from nnkiln.tools.verify import checks
    from nnkiln.tools.verify.drawing import draw_samples
    from nnkiln.tools.verify.sides import Compiled, Other, Reference, Side

    if roundings and (against or "rounding" in options):
        raise click.UsageError("--roundings excludes --against and --rounding")
    if tolerance != tolerance:
        raise click.BadParameter("it must be a number", param_hint="--tolerance")
    peer = PEERS.get(against or "")
    if roundings and (format := internals.describe(source).format) != "tflite":
        raise nnkiln.InvalidInput(f"--roundings is for TFLite models; {format} has one rule")
    if peer is not None:
        peer.require(internals.describe(source, options.get("signature")).format)
        if peer.rounding == "micro" and "rounding" not in options:
            note("compiling with --rounding micro, which is TFLite Micro's rule")
            options["rounding"] = peer.rounding
    options["seed"] = 0  # that of the reference interpreter
    model = nnkiln.load(source, **options)
    reference = Reference(model)
    samples = draw_samples(
        model,
        reference,
        read_inputs(files, model.inputs, hints),
        count=count or (ROUNDING_SAMPLES if roundings else SAMPLES),
        seed=seed,
        resizes=not roundings and (peer is None or peer.resizes),
    )
    trial = checks.Trial(model, reference, samples, tolerance, as_json)
    theirs: Side = reference if peer is None else Other(peer, model, options.get("signature"))
    if roundings:
        micro, litert = (
            Compiled(f"--rounding {rule}", source, {**options, "rounding": rule})
            for rule in ("micro", "litert-reference")
        )
        agrees = checks.check_layers(trial, micro, litert)
    elif layers:
        agrees = checks.check_layers(trial, Compiled("nnkiln", source, options), theirs)
    else:
        one_count = click.get_current_context().params["threads"] is not None
        compiled = checks.configurations(source, options, one_count)
        agrees = checks.check_outputs(trial, compiled, theirs)
    if not agrees:
        raise click.ClickException("the outputs differ")

"""`mpplanner profile`."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from mpplanner._util import units
from mpplanner._util.files import check_writable, write_atomically
from mpplanner._util.text import to_json
from mpplanner.cli import input_files
from mpplanner.cli.options import DataOptions, Json, ModelOptions, Out, grouped
from mpplanner.cli.run_folder import RunFolder
from mpplanner.cli.terminal import print_json, print_table, say, say_written
from mpplanner.errors import ArgumentError
from mpplanner.tools.profiling.settings import DEFAULT_SECONDS

if TYPE_CHECKING:
    from mpplanner.tools.profiling.result import Profile, Speedup

_NO_ROOFLINE = "Leave out --save-target: a C target is emulated, so this host is not measured."


@dataclass(frozen=True)
class ProfileOptions:
    plan: Annotated[
        Path | None,
        Option(metavar="FILE", help="The plan to run. Left out: the base widths, from --data."),
    ] = None
    batch_sizes: Annotated[
        str | None, Option(metavar="1,8", help="Time at these. Layers are timed at the smallest.")
    ] = None
    seconds: Annotated[float, Option(help="The time to spend on each figure.")] = DEFAULT_SECONDS
    threads: Annotated[int | None, Option(help="For both runtimes. Left out: PyTorch's.")] = None
    compile: Annotated[bool, Option(help="Also time torch.compile, which is slow to start.")] = (
        False
    )
    bfloat16: Annotated[
        bool | None, Option(help="Also time bfloat16. Left out: if the CPU has it.")
    ] = None


@grouped
def profile(
    context: Context,
    model_options: ModelOptions,
    data_options: DataOptions,
    profile_options: ProfileOptions,
    save_target: Annotated[
        Path | None, Option(metavar="FILE", help="Write the measured roofline as a target file.")
    ] = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Time a model on this host, in float and quantized, in PyTorch and ONNX Runtime.

    For the targets c and BOARD+c, count each layer's cycles on an emulated core instead.
    """
    from mpplanner.api import calls
    from mpplanner.cli import inputs, parsing
    from mpplanner.cli.emulated_profile import print_emulated
    from mpplanner.export.exact_plan_file import is_exact_plan
    from mpplanner.tools.emulation.profile_result import EmulatedProfile

    sizes = _parse_sizes(profile_options.batch_sizes)
    folder = None if out is None else RunFolder(context, out)
    is_c = parsing.parse_target(model_options).runtime.export == "c"
    names = ["profile.json"] if is_c else ["host.yaml", "profile.json"]
    if folder:
        folder.check(names)
    if save_target is not None:
        from mpplanner.tools.profiling.peaks import check_target_path

        if is_c:
            raise ArgumentError(_NO_ROOFLINE)
        check_target_path(save_target)
        check_writable(save_target.parent)
        input_files.protect(context, "--save-target", save_target)
    needs_weights = profile_options.plan is not None and not is_exact_plan(profile_options.plan)
    prepared, data = inputs.prepare(model_options, data_options, needs_weights)
    settings: dict[str, Any] = vars(profile_options) | {"batch_sizes": sizes}
    with contextlib.redirect_stdout(sys.stderr):  # whatever the model prints
        result = calls.profile(prepared, data, batch_size=model_options.batch_size, **settings)
    timed = None if isinstance(result, EmulatedProfile) else result
    if save_target is not None and timed is None:  # the plan has brought a C target
        raise ArgumentError(_NO_ROOFLINE)
    written = []
    if folder:
        with folder.writing() as aside:
            staged = [timed.save_target(aside / "host.yaml")] if timed else []
            staged.append(write_atomically(aside / "profile.json", to_json(result.to_dict())))
        written = [*map(folder.final, staged), folder.settings]
    if save_target is not None and timed:
        written.insert(0, timed.save_target(save_target))
    if json:
        print_json(result.to_dict() | {"verdict": "done", "files": list(map(str, written))})
        return
    if isinstance(result, EmulatedProfile):
        print_emulated(result)
    else:
        for section in (_print_host, _print_layers, _print_timings, _print_remarks):
            section(result)
    say_written(written)


def _parse_sizes(text: str | None) -> list[int] | None:
    if text is None:
        return None
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) for part in parts):
        raise ArgumentError(f"--batch-sizes {text!r} is not understood. Write 1,8,32.")
    return list(map(int, parts))


def _print_host(result: Profile) -> None:
    host, roof = result.host, result.roofline
    caches = ", ".join(f"{name} {_size(size)}" for name, size in host.caches.items())
    facts = {
        "CPU": f"{host.cpu}, {host.architecture}, {host.cores or 'unknown'} core(s)",
        "Vector extensions": " ".join(host.vector_extensions) or "not detected",
        "Caches": caches or "not detected",
        "Memory": _size(host.memory) or "not detected",
        "GPU": f"{', '.join(host.gpus)} (not timed)" if host.gpus else "none that PyTorch can use",
        "Versions": ", ".join(f"{name} {version}" for name, version in host.versions.items()),
        "Measured peaks": f"{roof.float_macs / 1e9:.1f} GMAC/s in float32, "
        f"{roof.int8_macs / 1e9:.1f} GMAC/s in int8, {roof.bandwidth / 1e9:.1f} GB/s of memory",
    }
    say(f"{result.model} on this host, {result.threads} thread(s)")
    for label, text in facts.items():
        say(f"{label}: {text}")


def _print_layers(result: Profile) -> None:
    size = result.batch_sizes[0]
    whole = {t.variant: t for t in result.timings if t.layer_sum is not None}
    if not whole:
        return
    say(f"\nLayers at batch {size}, in ms. '-' is merged into a neighbour.")
    variants = [
        name.replace("onnxruntime/", "ORT ").replace("pytorch/", "torch ") for name in whole
    ]
    rows: list[list[object]] = [
        [
            layer.name,
            layer.macs,
            *(_ms(layer.seconds[variant]) for variant in whole),
            f"{layer.intensity:.1f}",
            layer.bound,
            "" if layer.share_of_roof is None else f"{layer.share_of_roof:.0%}",
        ]
        for layer in result.layers
    ]
    macs = sum(layer.macs for layer in result.layers)
    rows.append(["Sum of layers", macs, *(_ms(t.layer_sum) for t in whole.values()), "", "", ""])
    rows.append(["Whole model", "", *(_ms(t.median) for t in whole.values()), "", "", ""])
    print_table(["Layer", "MACs", *variants, "MACs/B", "Bound", "Of roof"], rows)


def _print_timings(result: Profile) -> None:
    say()
    rows = (
        [
            each.variant,
            each.batch_size,
            *map(_ms, (each.mean, each.minimum, each.deviation)),
            f"{each.throughput:,.1f}",
            _size(each.peak_memory) or "-",
            each.runs,
        ]
        for each in sorted(result.timings, key=lambda each: each.batch_size)
    )
    times = ("Mean ms", "Min ms", "Deviation")
    print_table(["Variant", "Batch", *times, "Samples/s", "Peak memory", "Runs"], rows)


def _print_remarks(result: Profile) -> None:
    say()
    for gain in result.gains:
        say(_described(gain))
    for each in result.missing:
        where = "" if each.batch_size is None else f" at batch {each.batch_size}"
        say(f"Not measured: {each.variant}{where}. {each.reason}")
    if result.plan is not None:
        origin = "the plan given" if result.plan == "given" else "the base widths"
        say(f"Quantized by {origin}, for {result.target}.")
    if result.process_peak_memory is not None:
        say(f"The whole process peaked at {_size(result.process_peak_memory)}.")
    for note in result.notes:
        say(f"Note: {note}")


def _described(gain: Speedup) -> str:
    text = (
        f"{gain.variant} runs at {gain.speedup:.2f} times the speed of {gain.baseline} "
        f"at batch {gain.batch_size}."
    )
    if gain.difference is not None and gain.setup is not None:
        text += f" Outputs differ by {gain.difference:.1e}; the first call took {gain.setup:.2f} s."
    return text


def _ms(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e3:,.3f}"


def _size(size: int | None) -> str:
    return "" if size is None else units.brief(size, units.BYTES)

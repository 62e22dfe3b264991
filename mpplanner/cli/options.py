"""The options that commands share, declared once."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from mpplanner.cli import config_file
from mpplanner.errors import ArgumentError
from mpplanner.planning.config import SearchConfig

DEFAULT_NAME = "model"
# With its folder on the include path, NAME.h would hide these from the whole firmware.
_STANDARD_HEADERS = re.compile(
    "assert|complex|ctype|errno|features|fenv|float|inttypes|limits|locale|math|setjmp|signal|"
    "std(arg|bool|def|int|io|lib)|strings?|time|wchar",
    re.IGNORECASE,
)


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
        raise ArgumentError(
            f"--name {name!r} cannot begin a C symbol. Give up to 64 letters, digits and "
            "underscores, with a letter first and with no folder or suffix, such as wake_word."
        )
    if _STANDARD_HEADERS.fullmatch(name):
        raise ArgumentError(
            f"--name {name} would write {name}.h, which hides the C library's header. "
            f"Choose another, such as {name}_model."
        )
    return name


Json = Annotated[bool, Option("--json", help="Print the result alone, as JSON.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Write the results and this run's settings here.")
]
Format = Annotated[
    str | None,
    Option(
        help="Of the model under --out: c, tflite, onnx, imx500, qonnx or encodings. By default, "
        "what the target takes. c is standalone C for the targets c and BOARD+c, and an array "
        "for TFLite Micro."
    ),
]
Name = Annotated[
    str,
    Option(
        "--name",
        metavar="NAME",
        help="The stem of the model's files under --out, which begins every C symbol.",
        callback=checked_name,
    ),
]
MetricFunction = Annotated[
    str | None,
    Option(
        "--metric",
        metavar="FILE.py:FUNCTION",
        help="Your own metric: from a torch module to a number, the higher the better.",
    ),
]
_Config = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Take options from a TOML or YAML file. Flags override it.",
        callback=config_file.load,
        is_eager=True,
    ),
]


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[
        str,
        Argument(help="A .pt2, .onnx or .tflite file, package.module:factory, timm:NAME, hf:NAME."),
    ]
    target: Annotated[
        str,
        Option(
            metavar="NAME|FILE",
            help="A built-in target, or a YAML or JSON file. BOARD+c is standalone C.",
        ),
    ] = "generic"
    flash: Annotated[str | None, Option(metavar="SIZE", help="The device's flash: 1MiB.")] = None
    ram: Annotated[str | None, Option(metavar="SIZE", help="The device's RAM: 256KiB.")] = None
    reserve_flash: Annotated[
        str | None, Option(metavar="SIZE", help="Flash that the rest of the firmware takes.")
    ] = None
    reserve_ram: Annotated[
        str | None, Option(metavar="SIZE", help="RAM that the rest of the firmware takes.")
    ] = None
    stream_input: Annotated[
        bool, Option("--stream-input", help="Standalone C takes the picture row by row.")
    ] = False
    checkpoint: Annotated[
        Path | None,
        Option(help="Weights for a factory or timm model: a state dict or safetensors."),
    ] = None
    untrained: Annotated[
        bool, Option("--untrained", help="Write the results although the weights are random.")
    ] = False
    input_shape: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]1,3,224,224", help="An input's shape. Repeat for each input."),
    ] = None
    state: Annotated[
        list[str] | None,
        Option(
            metavar="OUTPUT=INPUT", help="That output is the next call's input. Repeat for each."
        ),
    ] = None
    outputs: Annotated[
        list[str] | None,
        Option(metavar="NAME...", help="Cut the model at these tensors, or PyTorch modules."),
    ] = None
    context_length: Annotated[
        int | None, Option(metavar="TOKENS", help="For hf: text models. 512 to generate, else 128.")
    ] = None
    batch_size: Annotated[int | None, Option(help="Size for this many samples at once.")] = None
    accounting: Annotated[
        Literal["deployed", "nominal"],
        Option(help="What the device holds, or elements times bits."),
    ] = "deployed"
    rule: Annotated[
        list[str] | None,
        Option(
            metavar="'GLOB KEY=VALUE...'",
            help="Restrict tensors: 'conv1* weight_bits=8'. Keys: op, weight_bits, "
            "activation_bits, group_size. Repeat for more; the first match wins.",
        ),
    ] = None


@dataclass(frozen=True)
class BudgetOptions:
    weights: Annotated[
        str | None, Option(metavar="SIZE", help="Budget for weights: 512KiB, or 50% of 8-bit.")
    ] = None
    activations: Annotated[str | None, Option(metavar="SIZE", help="Budget for activations.")] = (
        None
    )
    total: Annotated[str | None, Option(metavar="SIZE", help="Budget for both together.")] = None
    bops: Annotated[
        str | None, Option(metavar="COUNT", help="Budget for bit operations: 2GBOPS, or 50%.")
    ] = None
    latency: Annotated[
        str | None, Option(metavar="TIME", help="Budget for the estimated latency: 5ms, or 50%.")
    ] = None


@dataclass(frozen=True)
class DataOptions:
    data: Annotated[
        Path | None,
        Option(
            help="Typical inputs: .npy, .npz, a table, text, or a folder of pictures, sounds or "
            "tables. With none at hand: synthetic."
        ),
    ] = None
    scale: Annotated[
        str | None, Option(metavar="NUMBER", help="Multiply the data by this first: 1/255.")
    ] = None
    mean: Annotated[
        str | None, Option(metavar="R,G,B", help="Then subtract this, in all or per channel.")
    ] = None
    std: Annotated[str | None, Option(metavar="R,G,B", help="Then divide by this.")] = None
    white: Annotated[
        float | None,
        Option(metavar="NUMBER", help="What counts as 255 in pictures of over 8 bits: 4095."),
    ] = None
    hop: Annotated[
        int | None,
        Option(metavar="ROWS", help="From one window to the next. By default, its length."),
    ] = None
    columns: Annotated[
        str | None, Option(metavar="A,B,C", help="A table's inputs, by name or number from 1.")
    ] = None
    label_column: Annotated[
        str | None, Option(metavar="NAME", help="The column of labels, if not called label.")
    ] = None
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="A table of a folder's files and their labels.")
    ] = None
    classes: Annotated[
        str | None, Option(metavar="A,B,C", help="The model's classes, if not alphabetical.")
    ] = None
    decimal: Annotated[
        str | None, Option(metavar=".|,", help="A table's decimal mark, where that is unclear.")
    ] = None
    rate: Annotated[int | None, Option(metavar="HZ", help="The model's sample rate.")] = None
    preprocess: Annotated[
        str | None,
        Option(metavar="FILE.py:FUNCTION", help="From a file's path to the model's inputs."),
    ] = None
    input_range: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]LOW,HIGH", help="An input's values, for --data synthetic."),
    ] = None


@dataclass(frozen=True)
class SearchOptions:
    effort: Annotated[
        Literal["fast", "default", "thorough"], Option(help="Trades time for accuracy.")
    ] = "default"
    seed: Annotated[int, Option(help="The same seed gives the same plan.")] = 0
    max_samples: Annotated[int | None, Option(help="Use at most this many samples.")] = None
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="For the solver.")] = (
        SearchConfig.time_limit
    )
    device: Annotated[str, Option(help="Where PyTorch runs the model.")] = "cpu"
    device_limits: Annotated[bool, Option(help="Whether the target's own memories bind.")] = True
    loss: Annotated[
        Literal["auto", "kl", "mse"], Option(help="kl for class scores, mse for other outputs.")
    ] = "auto"
    memory_limit: Annotated[
        str, Option(metavar="SIZE", help="For statistics and gradients; beyond it, work in blocks.")
    ] = str(SearchConfig.memory_limit)
    cache: Annotated[bool, Option(help="Keep scores on disk, for later budgets.")] = True


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's dataclass parameters as options of its own.

    Also adds --config. The command is given Typer's context if it has a parameter `context`.
    """
    hints = typing.get_type_hints(command, include_extras=True)
    groups: dict[str, Any] = {name: hint for name, hint in hints.items() if is_dataclass(hint)}
    flat = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, own in inspect.signature(command, eval_str=True).parameters.items()
        for parameter in (_fields(groups[name]) if name in groups else [own])
        if name != "context"
    ]
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    flat += [
        keyword("config", default=None, annotation=_Config),
        keyword("context", annotation=Context),
    ]

    @functools.wraps(command)
    def flattened(context: Context, config: Path | None, **values: Any) -> None:
        config_file.add_rules(context, values)
        values |= {"context": context} if "context" in hints else {}
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in _fields(group)})
        command(**values)

    flattened.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    flattened.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return flattened


def _fields(group: Any) -> list[inspect.Parameter]:
    hints = typing.get_type_hints(group, include_extras=True)
    parameters = inspect.signature(group).parameters.values()
    return [parameter.replace(annotation=hints[parameter.name]) for parameter in parameters]

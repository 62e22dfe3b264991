"""The table of export formats, and the call that writes one."""

from __future__ import annotations

import pkgutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from mpplanner._util import cautions
from mpplanner._util.files import StrPath, write_atomically
from mpplanner.errors import ExportError, suggestion
from mpplanner.export.request import Comparison, ExportRequest, Written
from mpplanner.readers.rewritten import with_state_outside

_EXPECTED_AGREEMENT = 0.99


@dataclass(frozen=True)
class Format:
    """The first suffix is the usual one. A writer is imported when needed, since it loads torch."""

    suffixes: tuple[str, ...]
    writer: str
    keeps_state: bool = False

    def write(self, request: ExportRequest, path: Path) -> Written:
        """Checked files, or else ExportError."""
        return pkgutil.resolve_name(f"mpplanner.export.{self.writer}")(request, path)


def _write_c(request: ExportRequest, path: Path) -> Written:
    """The target says what C source is: our own kernels, or the array of a .tflite file."""
    from mpplanner.export.c import writer as c
    from mpplanner.export.tflite import writer as tflite

    is_own = request.candidates.tpc.runtime.export == "c"
    return (c.write if is_own else tflite.write_as_c)(request, path)


FORMATS: dict[str, Format] = {
    "onnx": Format((".int.onnx", ".onnx"), "onnx.qdq:write"),
    "qonnx": Format((".qonnx.onnx", ".qonnx"), "onnx.qonnx:write"),
    "encodings": Format((".encodings", ".json"), "onnx.encodings:write"),
    "imx500": Format((".imx500.onnx",), "imx500.writer:write"),
    "tflite": Format((".tflite",), "tflite.writer:write", keeps_state=True),
    "c": Format((".c", ".cc", ".cpp"), "formats:_write_c", keeps_state=True),
}


@dataclass(frozen=True)
class ExportResult:
    """A file that was written, and how it compared with `apply()` when it was run.

    agreement: the share of equal top classes on `samples` samples, or for outputs that are not
        class scores the mean cosine similarity.
    error: the worst output's root-mean-square difference, relative to that output's size.
    For ONNX, both are the worse of two runs, with the runtime's optimizer off and on. TFLite
    and C are run by the integer reference.
    """

    format: str
    path: Path
    file_bytes: int
    agreement: float | None = None
    error: float | None = None
    samples: int = 0
    warnings: tuple[str, ...] = ()
    companions: tuple[Path, ...] = ()  # further files that belong with it
    checks: tuple[str, ...] = ()  # what the tools on this machine confirmed, or could not

    def to_dict(self) -> dict[str, Any]:
        paths = {"path": str(self.path), "companions": list(map(str, self.companions))}
        return asdict(self) | paths | {"warnings": list(self.warnings), "checks": list(self.checks)}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise ExportError(
            f"There is no export format {name!r}; the formats are {', '.join(FORMATS)}."
            + suggestion(name, FORMATS)
        )
    return FORMATS[name]


def export(request: ExportRequest, path: StrPath, format: str | None = None) -> ExportResult:
    """Write the file, but only once it has been run and found to match the plan."""
    path = Path(path)
    format = format_of(path) if format is None else format
    if not format_named(format).keeps_state:
        request = replace(request, source=with_state_outside(request.source))
    written = format_named(format).write(request, path)
    return deliver(written, path, format, _caveats(written.comparison, request))


def deliver(
    written: Written, path: Path, format: str, caveats: tuple[str, ...] = ()
) -> ExportResult:
    """Put checked files on disk."""
    for message in written.alerts:
        cautions.warn(message)
    for target, content in reversed(list(written.files.items())):
        write_atomically(target, content)
    comparison = written.comparison
    return ExportResult(
        format,
        path,
        len(written.files[path]),
        **(asdict(comparison) if comparison else {}),
        warnings=(*written.alerts, *written.warnings, *caveats),
        companions=tuple(other for other in written.files if other != path),
        checks=written.checks,
    )


def _caveats(comparison: Comparison | None, request: ExportRequest) -> tuple[str, ...]:
    if comparison and request.samples is None:
        return (
            "This plan has no held-out samples, so the file was checked on inputs made up within "
            "the input ranges.",
        )
    if comparison and comparison.agreement < _EXPECTED_AGREEMENT:
        return (
            f"The file's agreement with apply() is {comparison.agreement:.1%} on "
            f"{comparison.samples} samples: values near a tie round differently in the "
            "runtime's arithmetic.",
        )
    return ()


def format_of(path: Path) -> str:
    by_suffix = {suffix: name for name, each in FORMATS.items() for suffix in each.suffixes}
    found = [suffix for suffix in by_suffix if path.name.lower().endswith(suffix)]
    if not found:
        raise ExportError(
            f"The name {path.name!r} does not say which format to write. End it in one of "
            f"{', '.join(by_suffix)}, or pass format= ({', '.join(FORMATS)})."
        )
    return by_suffix[max(found, key=len)]

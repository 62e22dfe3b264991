"""A .tflite file as a C array, and a header with all that firmware needs to run it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from mpplanner.formats.encoding import BYTES_ALIGNMENT
from mpplanner.formats.tflite import schema
from mpplanner.formats.tflite.file import ModelFile, Table

_BYTES_PER_LINE = 16
_METHODS = {"PADV2": "PadV2"}


def files(data: bytes, arena_bytes: int, path: Path) -> dict[Path, bytes]:
    """The source at `path` and its header. Their names begin with the file's stem."""
    name = re.sub(r"\W", "_", path.stem, flags=re.ASCII)
    name = name if name[:1].isalpha() else f"model_{name}"
    header = "\n".join(_header(ModelFile(data), arena_bytes, name))
    return {path: _source(data, name).encode(), path.with_suffix(".h"): header.encode()}


def _source(data: bytes, name: str) -> str:
    chunks = (data[at : at + _BYTES_PER_LINE] for at in range(0, len(data), _BYTES_PER_LINE))
    rows = "".join(f"  0x{chunk.hex(' ').replace(' ', ', 0x')},\n" for chunk in chunks)
    return f"""\
/* Written by mpplanner. */
#ifdef __cplusplus
extern "C" const unsigned char {name}_data[{len(data)}];
alignas({BYTES_ALIGNMENT})
#else
_Alignas({BYTES_ALIGNMENT})
#endif
const unsigned char {name}_data[{len(data)}] = {{
{rows}}};
"""


def _header(file: ModelFile, arena_bytes: int, name: str) -> Iterator[str]:
    prefix, main = name.upper(), file.model.subgraphs[0]
    operators = sorted({file.operator_name(operator) for operator in main.operators})
    yield f"/* Written by mpplanner. */\n#ifndef {prefix}_H\n#define {prefix}_H\n"
    yield "#include <stdint.h>\n"
    yield f"#define {prefix}_DATA_BYTES {len(file.data)}"
    yield f"#define {prefix}_ARENA_BYTES {arena_bytes} /* align it to {BYTES_ALIGNMENT} bytes */\n"
    yield "/* real = (code - ZERO_POINT) * SCALE. Pictures are NHWC. */"
    for role, indices in (("INPUT", main.inputs), ("OUTPUT", main.outputs)):
        for position, index in enumerate(indices):
            yield from _port(f"{prefix}_{role}{position}", main.tensors[index])
    yield f"/* tflite::MicroMutableOpResolver<{prefix}_OP_COUNT> resolver; */"
    yield f"#define {prefix}_OP_COUNT {len(operators)}"
    yield f"#define {prefix}_ADD_OPS(resolver) do {{ \\"
    yield from (f"    (resolver).Add{_method(operator)}(); \\" for operator in operators)
    yield "  } while (0)\n"
    yield '#ifdef __cplusplus\nextern "C"\n#else\nextern\n#endif'
    yield f"const unsigned char {name}_data[{prefix}_DATA_BYTES];\n\n#endif\n"


def _port(prefix: str, tensor: Table) -> Iterator[str]:
    yield f"/* {re.sub(r'[^A-Za-z0-9_.:#-]', '_', tensor.name)} */"
    yield f"#define {prefix}_TYPE {schema.TYPES[tensor.type]}_t"
    yield f"#define {prefix}_SHAPE {{{', '.join(map(str, tensor.shape)) or 1}}}"
    yield f"#define {prefix}_ELEMENTS {int(tensor.shape.prod())}"
    yield f"#define {prefix}_SCALE {tensor.quantization.scale[0]:.8e}f"
    yield f"#define {prefix}_ZERO_POINT ({tensor.quantization.zero_point[0]})\n"


def _method(operator: str) -> str:
    return _METHODS.get(operator) or operator.title().replace("_", "")

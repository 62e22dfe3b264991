"""The largest inputs that are read. docs/limits.md lists them."""

from __future__ import annotations

from dataclasses import dataclass

from mpplanner.errors import MPPlannerError


@dataclass(frozen=True)
class Bound:
    most: int
    unit: str
    advice: str

    def check(self, amount: int, subject: object, error: type[MPPlannerError]) -> None:
        if amount > self.most:
            raise error(
                f"{subject} has more than {self.most:,} {self.unit}, the most that can be read. "
                + self.advice
            )


_RIGHT_FILE = "Check that it is the right file."
_IN_PARTS = "Check that the model is not damaged, or size it in parts."
_SHAPES = "Check the input shapes, and that the model is not damaged."

ONNX_BYTES = Bound(2**31 - 1, "bytes", "Save the model with its weights as external data.")
FILE_BYTES = Bound(2**34, "bytes", _RIGHT_FILE)
NODES = Bound(200_000, "nodes", _IN_PARTS)
NESTING = Bound(32, "levels of nesting", _RIGHT_FILE)
AXES = Bound(16, "axes", _SHAPES)
ELEMENTS = Bound(2**40, "elements", _SHAPES)
MADE_ELEMENTS = Bound(2**28, "elements", _SHAPES)  # of a tensor whose values we have to make
TEXT_BYTES = Bound(2**28, "bytes", "Give a part of it.")  # of a file that is read whole
LINE = Bound(2**22, "characters", _RIGHT_FILE)
COLUMNS = Bound(2**16, "columns", "Save such samples as an .npy array.")
DOCUMENT_BYTES = Bound(2**22, "bytes", _RIGHT_FILE)
DOCUMENT_VALUES = Bound(200_000, "values", _RIGHT_FILE)

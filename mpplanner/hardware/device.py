"""The parts of a target that describe its runtime, its memories and its speed."""

from __future__ import annotations

import math
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, PositiveInt, model_validator

from mpplanner.hardware.records import Bytes, Formula, Record

Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Rates = Annotated[dict[PositiveInt, Rate], Field(min_length=1)]
Core = Literal["cortex-m0plus", "cortex-m4", "cortex-m7", "cortex-m33"]


class Runtime(Record):
    """How the software on the device orders ops and lays out the arena."""

    format: str | None = Field(
        default=None, description="Files of this format are loaded as they are."
    )
    export: Literal["tflite", "imx500", "c"] | None = Field(
        default=None, description="The format that the device's tools take from export."
    )
    edge_bits: tuple[int, ...] = Field(
        default=(), description="The widths of a model's inputs and outputs, if not all are open."
    )
    mixes_widths: bool = Field(
        default=False, description="Export converts between activations of 8 and 16 bits."
    )
    float_statistics: bool = Field(
        default=False,
        description="Squares on the way to a root or a divisor stay in float, as in a norm.",
    )
    order: Literal["planned", "listed", "depth_first"] = Field(
        default="planned",
        description="listed: the model's own. depth_first: by branch, last output first.",
    )
    allocator: Literal["planned", "largest_first"] = Field(
        default="planned",
        description="largest_first: by falling size, each block in the lowest gap.",
    )
    reshape_copies: bool = Field(
        default=False, description="A reshape's output has its own buffer."
    )
    stream_input: bool = Field(default=False, description="The picture arrives row by row.")
    state_apart: bool = Field(default=False, description="State is held beside the planned blocks.")
    bookkeeping: Formula = Field(default="0", description="RAM for the model's structure.")
    io_bookkeeping: Bytes = Field(
        default=0, description="Per input and output, taken after startup."
    )
    scratch_bookkeeping: Bytes = Field(default=0, description="Per block of scratch.")
    startup: Formula = Field(default="0", description="Working memory for planning the arena.")
    op_startup: Formula = Field(default="0", description="Working memory for preparing one op.")
    scratch_startup: Bytes = Field(
        default=0, description="More of that, per earlier block of scratch."
    )
    ram_outside_arena: Bytes = Field(default=0, description="Taken off the device's RAM.")
    other_ops: Literal["run", "missing"] = Field(
        default="run", description="Ops that `ops` leaves out."
    )
    most_layers: PositiveInt | None = Field(default=None, description="Of ops that multiply.")
    most_biases: PositiveInt | None = Field(default=None, description="Of all layers together.")
    code: Formula = Field(
        default="0", description="Flash for the runtime alone; with 0, none is reserved."
    )
    operator_code: dict[str, Formula] = Field(
        default_factory=dict, description="More flash, by the name of each operator in the file."
    )
    other_operator_code: Formula = Field(default="0", description="For one that is not listed.")
    stack: Formula = Field(default="0", description="RAM for its stack and static data.")
    confirmed_by: str | None = Field(
        default=None, description="The vendor's tool that these figures were compared with."
    )


class Memory(Record):
    """The device's memories. One that is left out has no limit."""

    flash: Bytes | None = Field(default=None, description="Holds the weights.")
    external_flash: bool = Field(
        default=False, description="`flash` is only the most that the chip can map."
    )
    ram: Bytes | None = Field(default=None, description="Holds the activations.")
    shared: Bytes | None = Field(default=None, description="Holds both.")
    ram_banks: tuple[Bytes, ...] = Field(
        default=(), description="The arena must lie in one of these."
    )
    reserved_flash: Bytes | None = Field(
        default=None, description="For all the rest of the firmware; else the runtime's code."
    )
    reserved_ram: Bytes | None = Field(
        default=None, description="For all stacks, heap and other data; else the runtime's stack."
    )

    @model_validator(mode="after")
    def _check_reserves(self) -> Self:
        for name, size in self.available().items():
            if size < 0:
                raise ValueError(f"{-size:,} B more are reserved than {name} holds")
        return self

    def available(self) -> dict[str, int]:
        """The bytes that a model may take, by pool: flash, ram and shared, where limited."""
        rams = [self.ram, max(self.ram_banks, default=None)]
        ram = min((size for size in rams if size is not None), default=None)
        of_flash, of_ram = self.reserved_flash or 0, self.reserved_ram or 0
        pools = {
            "flash": (self.flash, of_flash),
            "ram": (ram, of_ram),
            "shared": (self.shared, of_ram + (of_flash if self.flash is None else 0)),
        }
        return {name: size - taken for name, (size, taken) in pools.items() if size is not None}


class Speed(Record):
    """A clock, with a core or with rates for a roofline. A bandwidth left out never limits."""

    clock_mhz: Rate
    core: Core | None = Field(default=None, description="The Cortex-M core, if it is one.")
    macs_per_cycle: Annotated[dict[PositiveInt, _Rates], Field(min_length=1)] | None = Field(
        default=None, description="By weight width, then activation width. It makes a roofline."
    )
    elements_per_cycle: Rate = Field(default=1, description="For ops that do not multiply.")
    ram_bandwidth: Annotated[Bytes, Field(gt=0)] | None = Field(
        default=None, description="Per second."
    )
    flash_bandwidth: Annotated[Bytes, Field(gt=0)] | None = Field(
        default=None, description="Per second."
    )
    flash_cache: Bytes = Field(default=0, description="Between a core and its external flash.")

    @model_validator(mode="after")
    def _check_basis(self) -> Self:
        if self.core is None and self.macs_per_cycle is None:
            raise ValueError(
                f"name a `core` ({', '.join(get_args(Core))}) or give `macs_per_cycle`"
            )
        return self

    def rate(self, weight_bits: int, activation_bits: int) -> float:
        """The best listed rate that covers both widths; wider operands take several passes."""
        assert self.macs_per_cycle is not None
        rates = {(w, a): r for w, row in self.macs_per_cycle.items() for a, r in row.items()}
        covering = [r for (w, a), r in rates.items() if w >= weight_bits and a >= activation_bits]
        weights, activations = max(rates)
        passes = math.ceil(weight_bits / weights) * math.ceil(activation_bits / activations)
        return max(covering, default=rates[weights, activations] / passes)

"""The target platform capabilities (TPC): what a device can run and what that costs."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from mpplanner import units
from mpplanner.errors import suggestion
from mpplanner.graph.ops import OPS

SCHEMA_VERSION = 1


def _known_op(name: str) -> str:
    if name not in OPS:
        raise ValueError(f"{name!r} is not an op.{suggestion(name, OPS)}")
    return name


def _byte_count(value: Any) -> Any:
    amount = units.parse(value, units.BYTES, "The size")
    if isinstance(amount, units.Percentage):
        raise ValueError("a target's sizes are absolute, such as '512 KiB'")
    return amount


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, int | str) else value


Bits = Annotated[int, Field(ge=2, le=16, strict=True)]
BitsList = Annotated[tuple[Bits, ...], BeforeValidator(_as_list), Field(min_length=1)]
Bytes = Annotated[NonNegativeInt, BeforeValidator(_byte_count)]
OpName = Annotated[str, AfterValidator(_known_op)]
OpNames = Annotated[tuple[OpName, ...], BeforeValidator(_as_list), Field(min_length=1)]


class Record(BaseModel):
    """Immutable, and strict about keys: a misspelt one is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                hint = suggestion(str(key), cls.model_fields)
                known = f" The fields are {', '.join(cls.model_fields)}."
                raise ValueError(f"{key!r} is not a field.{hint or known}")
        return data


class Quantizer(Record):
    """The widths and scale rules of one kind of tensor."""

    bits: BitsList
    base: Bits | None = Field(None, description="The single-precision width; else the first.")
    symmetric: bool = Field(True, description="Zero point 0; otherwise a zero point is stored.")
    power_of_two: bool = False

    @model_validator(mode="after")
    def _check_base(self) -> Self:
        if self.base is not None and self.base not in self.bits:
            raise ValueError(f"base {self.base} is not among bits {list(self.bits)}")
        return self

    @property
    def base_bits(self) -> int:
        return self.base or self.bits[0]


class WeightSpec(Quantizer):
    granularity: Literal["tensor", "channel"] = "channel"
    narrow_range: bool = Field(False, description="The lowest code is unused: -127..127.")
    group_size: PositiveInt | None = Field(None, description="Inputs that share a scale.")
    groups_on_request: bool = Field(False, description="Rules may set a group size.")
    channel_multiple: dict[int, PositiveInt] = Field(
        default_factory=dict, description="By width: output channels are padded to this."
    )


class ActivationSpec(Quantizer):
    signedness: Literal["auto", "signed", "unsigned"] = "auto"
    fixed_range: tuple[float, float] | None = Field(
        None, description="The lowest value, and the value one step above the highest."
    )

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        low, high = self.fixed_range or (0, 1)
        if not low <= 0 < high:
            raise ValueError("fixed_range must start at or below 0 and end above it")
        return self


class Combination(Record):
    """Widths that occur together in one op. A part that is left out matches any width."""

    input: Bits | None = None
    weight: Bits | None = None
    output: Bits | None = None


class OperatorSet(Record):
    """Ops that the target treats alike. A node belongs to the first set that takes it."""

    name: str
    ops: OpNames
    depthwise: bool | None = Field(None, description="Take only (or no) depthwise convolutions.")
    weights: WeightSpec | None = Field(None, description="Kernels; float when left out.")
    constants: WeightSpec | None = Field(None, description="Other constants, biases apart.")
    input_bits: BitsList | None = Field(None, description="Widths that its inputs may have.")
    output: Literal["default", "float", "preserve"] = Field(
        "default", description="preserve: the output shares its inputs' width and scale."
    )
    activations: ActivationSpec | None = Field(None, description="Replaces the target's own.")
    forbidden: tuple[Combination, ...] = ()
    in_place: bool = Field(False, description="May overwrite an input at its last use.")


class Storage(Record):
    """What the device holds beside the packed values."""

    exact: bool = Field(False, description="These figures are the device's own, not estimates.")
    float_bits: Literal[16, 32] = 32
    value_bits: dict[int, PositiveInt] = Field(
        default_factory=dict, description="By width: the bits that one weight takes, if more."
    )
    activation_bits: dict[int, PositiveInt] = Field(
        default_factory=dict, description="By width: the bits that one activation takes, if more."
    )
    bias_bits: PositiveInt = 32
    integer_bias: bool = Field(True, description="Biases are multiples of input x kernel scale.")
    scale_bits: NonNegativeInt = 32
    zero_point_bits: NonNegativeInt = 8
    weight_alignment: PositiveInt = 1
    activation_alignment: PositiveInt = 1
    container_bytes: Bytes = 0
    container_bytes_per_op: Bytes = 0
    arena_bytes: Bytes = Field(0, description="Working memory that the runtime itself takes.")


class Memory(Record):
    """The device's memories. One that is left out has no limit."""

    flash: Bytes | None = Field(None, description="Holds the weights.")
    ram: Bytes | None = Field(None, description="Holds the activations.")
    shared: Bytes | None = Field(None, description="Holds both.")


class TargetPlatformCapabilities(Record):
    """A runtime or a board. docs/targets.md describes the file format."""

    schema_version: Literal[1] = 1
    name: str
    revision: Annotated[str, BeforeValidator(str)] = "1.0"
    description: str = ""
    sources: dict[str, str] = Field(default_factory=dict, description="Where figures come from.")
    activations: ActivationSpec = Field(description="For inputs, and ops that say nothing else.")
    input_bits: BitsList | None = Field(None, description="For ops that say nothing else.")
    operator_sets: tuple[OperatorSet, ...] = ()
    fusing: tuple[Annotated[tuple[OpNames, ...], Field(min_length=2)], ...] = Field(
        (), description="Chains that run as one op; each link lists its alternatives."
    )
    float_fallback: bool = Field(False, description="Rules may keep a tensor in float.")
    rounding: Literal["half_even", "half_up"] = "half_even"
    storage: Storage = Field(default_factory=Storage)
    memory: Memory = Field(default_factory=Memory)

    @property
    def label(self) -> str:
        return f"{self.name}@{self.revision}"

"""What a target says of one op: whether it runs, and what it costs."""

from __future__ import annotations

from pydantic import Field

from mpplanner.hardware.records import Formula, Formulas, Record


class OpCosts(Record):
    """What one op takes beside its tensors. Formulas give bytes unless they say otherwise."""

    requires: Formula | None = Field(
        default=None, description="If this is 0, the target lacks the op."
    )
    restriction: str = Field(default="", description="`requires` in words, for messages.")
    stored_weights: Formula | None = Field(
        default=None, description="Kernel elements, with padding."
    )
    parameters: Formula | None = Field(
        default=None, description="Flash for further scales and shifts."
    )
    container: Formula | None = Field(
        default=None, description="Flash for its commands or description."
    )
    scratch: Formulas = Field(default=(), description="Arena blocks that live while it runs.")
    prefetch: Formula | None = Field(
        default=None, description="A block filled from flash ahead of it."
    )
    gathering: Formula | None = Field(
        default=None, description="A block held while inputs are made."
    )
    bookkeeping: Formula | None = Field(default=None, description="RAM that it always holds.")
    tables: Formula | None = Field(
        default=None, description="The same, taken only as it is prepared."
    )
    startup: Formula | None = Field(default=None, description="Replaces the runtime's op_startup.")
    cycles: Formula | None = Field(default=None, description="Replaces macs / macs_per_cycle.")

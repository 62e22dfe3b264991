"""What a device's memories hold beside the model, and what that leaves."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from mpplanner.hardware import formula
from mpplanner.hardware.schema import TargetPlatformCapabilities
from mpplanner.resources.utilization import RUTarget

POOL_METRICS = {"flash": RUTarget.WEIGHTS, "ram": RUTarget.ACTIVATION, "shared": RUTarget.TOTAL}


def runtime_needs(tpc: TargetPlatformCapabilities, operators: Iterable[str]) -> dict[str, int]:
    """Flash for the runtime's code with these operators linked in, and RAM for its stack."""
    runtime = tpc.runtime
    kernels = (
        runtime.operator_code.get(name, runtime.other_operator_code) for name in {*operators}
    )
    parts = {
        "flash": (runtime.code, *kernels) if runtime.code != "0" else (),
        "ram": (runtime.stack,),
    }
    return {
        pool: math.ceil(sum(formula.evaluate(text, tpc.constants.__getitem__) for text in texts))
        for pool, texts in parts.items()
    }


def runtime_reserves(tpc: TargetPlatformCapabilities, operators: Iterable[str]) -> dict[str, int]:
    """Those needs, for each limited memory of which the user has reserved nothing."""
    memory = tpc.memory
    limited, stated = (
        memory.available(),
        {"flash": memory.reserved_flash, "ram": memory.reserved_ram},
    )
    return {
        pool: size
        for pool, size in runtime_needs(tpc, operators).items()
        if size and stated[pool] is None and {pool, "shared"} & set(limited)
    }


def device_memories(tpc: TargetPlatformCapabilities, reserves: Mapping[str, int]) -> dict[str, int]:
    """The bytes that each limited pool offers a model, beside these reserves for the runtime."""
    memory = tpc.memory.model_copy(update={f"reserved_{pool}": x for pool, x in reserves.items()})
    return {
        pool: max(0, size - (0 if pool == "flash" else tpc.runtime.ram_outside_arena))
        for pool, size in memory.available().items()
    }

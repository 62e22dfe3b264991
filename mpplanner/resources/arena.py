"""Place a dataflow's buffers and scratch in one block of memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mpplanner._util.units import round_up
from mpplanner.resources.dataflow import Dataflow, lifetimes, peak
from mpplanner.resources.overlapping import pack_overlapping
from mpplanner.resources.packing import Allocation, height, pack

Allocator = Callable[[Sequence[Allocation]], list[int]]


@dataclass(frozen=True)
class Arena:
    size: int
    offsets: tuple[int, ...]  # per buffer
    scratch_offsets: tuple[int, ...]  # per task


def place(
    flow: Dataflow,
    order: Sequence[int],
    alignment: int = 1,
    allocator: Allocator = pack,
) -> Arena:
    """Offsets for `order`. A buffer taken over in place shares its offset with its heir.

    Where nothing runs in place, the allocator's first blocks are the buffers, in their order.
    """
    lives = lifetimes(flow, order)
    taken_from = {heir: buffer for buffer, heir in lives.heirs.items()}
    blocks: list[Allocation] = []
    block_of: dict[int, int] = {}
    for head in range(len(flow.sizes)):
        if head in taken_from:
            continue
        chain = [head]
        while chain[-1] in lives.heirs:
            chain.append(lives.heirs[chain[-1]])
        block_of |= dict.fromkeys(chain, len(blocks))
        size = round_up(max(flow.sizes[buffer] for buffer in chain), alignment)
        blocks.append(Allocation(lives.first[head], lives.last[chain[-1]], size))

    scratch_of: dict[int, int] = {}
    for step, index in enumerate(order):
        if flow.tasks[index].scratch:
            scratch_of[index] = len(blocks)
            blocks.append(Allocation(step, step, round_up(flow.tasks[index].scratch, alignment)))

    gaps = {
        (block_of[x.writes[0]], block_of[x.overlap[0]]): x.overlap[1]
        for x in flow.tasks
        if x.overlap
    }
    inside = {
        block_of[part]: (block_of[x.writes[0]], offset)
        for x in flow.tasks
        for part, offset in x.parts
    }
    is_apart = not gaps and not inside
    offsets = (
        allocator(blocks) if is_apart else pack_overlapping(blocks, gaps, inside, peak(flow, order))
    )
    block_of |= {successor: block_of[state] for successor, state in flow.carried}
    return Arena(
        height(blocks, offsets),
        tuple(offsets[block_of[buffer]] for buffer in range(len(flow.sizes))),
        tuple(offsets[scratch_of[i]] if i in scratch_of else 0 for i in range(len(flow.tasks))),
    )

"""Data that becomes samples only once the model has been read."""

from __future__ import annotations

from functools import partial

from mpplanner.planning.config import SearchConfig, sample_limit
from mpplanner.readers.source import Source
from mpplanner.simulation.data.binding import Batch
from mpplanner.simulation.data.feed import Feed
from mpplanner.simulation.data.files import Files
from mpplanner.simulation.synthetic.settings import Synthetic


def attach(feed: Feed, source: Source, splits: bool = True) -> None:
    """Nothing is read or made until the feed is asked for a batch."""
    if feed.recipe is not None:
        feed.make = partial(_made, feed.recipe, source, splits)


def _made(recipe: Files | Synthetic, source: Source, splits: bool, most: int | None) -> list[Batch]:
    most = most or sample_limit(SearchConfig())
    if isinstance(recipe, Files):
        from mpplanner.simulation.data.file_samples import FileSamples

        return FileSamples(recipe, source.signature, source.graph, most).batches(splits)

    from mpplanner.planning.fidelity.objective import find_heads
    from mpplanner.readers.statistics import knowledge
    from mpplanner.simulation.synthetic.making import made_up

    source = source.in_float()
    graph, scores = source.graph, None
    for head in find_heads(graph, "auto"):
        if head.class_axis and graph.tensors[head.tensor].elements == max(
            graph.tensors[head.tensor].shape
        ):
            scores = scores or head.tensor
    return [made_up(source.program().to("cpu"), recipe, knowledge(source), scores, most)]

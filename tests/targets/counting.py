"""Counting a .tflite file, or a handwritten graph, on a target."""

from mpplanner.hardware.candidates import find_candidates
from mpplanner.hardware.loading import load_tpc
from mpplanner.readers.source import Request
from mpplanner.readers.tflite.reader import read
from mpplanner.resources.costs import CostModel
from mpplanner.resources.usage import Meter


def meter_of(graph, target, values=None):
    return Meter(CostModel.public(find_candidates(graph, load_tpc(target), (), values), "deployed"))


def as_filed(path, target):
    """The usage of a file at its own widths, float included."""
    source = read(path, Request())
    meter = meter_of(source.graph, target, source.values)
    choices = meter.model.candidates.choices.values()
    return meter.measure({c.name: c.base for c in choices if c.reason == "file"})

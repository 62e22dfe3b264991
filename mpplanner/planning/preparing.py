"""Checking how a model is to be read and counted, and filling in what was left out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from mpplanner._util import bounds
from mpplanner._util.units import is_count
from mpplanner.errors import ArgumentError, TargetError
from mpplanner.hardware.loading import TargetLike, load_tpc
from mpplanner.hardware.rules import Rule
from mpplanner.planning.exact.model import is_quantized
from mpplanner.planning.prepared import PreparedGraph
from mpplanner.planning.sampling import attach
from mpplanner.readers.cutting import checked_outputs
from mpplanner.readers.dispatch import may_be_quantized, read, reshaped
from mpplanner.readers.first_step import read_with_state
from mpplanner.readers.input_ranges import input_ranges
from mpplanner.readers.source import Request, Source
from mpplanner.readers.states import checked_states
from mpplanner.resources.costs import Accounting
from mpplanner.resources.utilization import ResourceUtilization
from mpplanner.simulation.data.codes import check_not_codes
from mpplanner.simulation.data.feed import Feed

Shape = Sequence[int]
InputShapes = Mapping[str, Shape] | Sequence[Shape] | Shape | None
States = Mapping[str, str] | Mapping[int, str] | None
Outputs = Sequence[str] | str | None


@dataclass(frozen=True)
class Setup:
    """How a model is to be read and counted. None inherits from a prepared graph, or defaults."""

    tpc: TargetLike
    rules: Iterable[Rule] | None
    accounting: Accounting | None
    input_shapes: InputShapes
    batch_size: int | None
    states: States = None
    outputs: Outputs = None

    @cached_property
    def given(self) -> Mapping[str, Any]:
        """The settings that were not left out. Checked once, since `rules` may be an iterator."""
        given: dict[str, Any] = {}
        if isinstance(self.tpc, ResourceUtilization):
            raise TargetError(
                "A ResourceUtilization stands where the target (tpc) goes. Pass it as target_ru=."
            )
        if self.tpc is not None:
            given["tpc"] = load_tpc(self.tpc)
        if self.rules is not None:
            given["rules"] = _rules(self.rules)
        if self.accounting is not None:
            if self.accounting not in ("deployed", "nominal"):
                raise ArgumentError(
                    f"accounting is 'deployed' or 'nominal', not {self.accounting!r}."
                )
            given["accounting"] = self.accounting
        if self.batch_size is not None:
            if not is_count(self.batch_size):
                raise ArgumentError(
                    f"batch_size must be a positive integer, not {self.batch_size!r}."
                )
            given["batch_size"] = int(self.batch_size)
        if self.states is not None:
            given["states"] = checked_states(self.states)
        return given

    def settings(self) -> dict[str, Any]:
        defaults = {"rules": (), "accounting": "deployed", "batch_size": 1, "states": {}}
        return {**defaults, **self.given, "tpc": self.given.get("tpc") or load_tpc()}

    def request(self, feed: Feed) -> Request:
        shapes, states = _shapes(self.input_shapes), self.given.get("states", {})
        return Request(feed.first_batch, shapes, states, checked_outputs(self.outputs))

    def prepare(self, model: Any, feed: Feed, to_search: bool = False) -> PreparedGraph:
        """A search starts from float values, also where the model's file holds integers."""
        prepared = self._prepared(model, feed, to_search)
        if prepared.source.graph.states:  # files then give streams, and nothing for the state
            attach(feed, prepared.source)
        return prepared

    def _prepared(self, model: Any, feed: Feed, to_search: bool) -> PreparedGraph:
        request = self.request(feed)
        if not isinstance(model, PreparedGraph):
            settings = self.settings()  # a wrong setting fails before the model is read
            source = read_with_state(model, request)
            attach(feed, source)
            return PreparedGraph(_in_float(source, feed) if to_search else source, **settings)
        changes = dict(self.given)
        if request.input_shapes or request.outputs:
            changes["source"] = reshaped(model.source, request)
        source = changes.get("source", model.source)
        attach(feed, source)
        if to_search and (plain := _in_float(source, feed)) is not source:
            changes["source"] = plain
        return replace(model, **changes) if changes else model

    def prepare_exact(self, model: Any) -> PreparedGraph | None:
        """For exact mode. None unless the model's activations are quantized already."""
        request = self.request(Feed(None))
        if isinstance(model, PreparedGraph):
            is_reread = request.input_shapes or request.outputs
            if model.keeps_codes and not self.given and not is_reread:
                return model
            source = reshaped(model.source, request) if is_reread else model.source
            prepare = partial(replace, model, **self.given)
        elif may_be_quantized(model):
            prepare = partial(PreparedGraph, **self.settings())
            source = read(model, request)
        else:
            return None
        return prepare(source=source, keeps_codes=True) if is_quantized(source.graph) else None


def _in_float(source: Source, feed: Feed) -> Source:
    """The data must be real values too, which is checked once a search reads it."""
    plain = source.in_float()
    feed.check = partial(
        check_not_codes, graph=plain.graph, weights=plain.values, ranges=input_ranges(source)
    )
    return plain


def _rules(rules: Any) -> tuple[Rule, ...]:
    listed = tuple(rules) if isinstance(rules, Iterable) else (rules,)
    if not all(isinstance(rule, Rule) for rule in listed):
        raise ArgumentError("rules must be a list of mpplanner.Rule.")
    return listed


def _shapes(given: Any) -> dict[str | int, tuple[int, ...]]:
    if given is None:
        return {}
    if isinstance(given, Sequence):
        given = dict(enumerate([given] if given and is_count(given[0]) else given))
    shapes = given.values() if isinstance(given, Mapping) else [None]
    if not all(isinstance(shape, Sequence) and all(map(is_count, shape)) for shape in shapes):
        raise ArgumentError(
            "input_shapes is one shape of positive integers, such as (1, 3, 224, 224), a list of "
            "shapes, or a mapping from input names to shapes."
        )
    for shape in given.values():
        bounds.AXES.check(len(shape), "An input shape", ArgumentError)
        bounds.ELEMENTS.check(math.prod(map(int, shape)), "An input shape", ArgumentError)
    return {key: tuple(map(int, shape)) for key, shape in given.items()}

"""Activations that no budget opens, but that their base width cannot hold.

In many transformers a few values are hundreds of times the rest. One 8-bit scale must then clip
them or drown the others, and either ruins the model.
"""

from __future__ import annotations

from mpplanner.errors import first_few
from mpplanner.hardware.choices import Candidates
from mpplanner.search.calibration import Options
from mpplanner.search.formulation import Domain, Scores

_HARMFUL_SCORE = 3e-4
# Leaving base widths is worth it only if the whole model's measured loss falls to this share.
WORTHWHILE_SHARE = 0.5


def suspects(candidates: Candidates, options: Options, domain: Domain) -> Domain:
    """The widths to score for each activation that has outliers and could be wider."""
    return {
        choice.name: tuple(bits for bits in choice.bits if bits >= min(domain[choice.name]))
        for choice in candidates.activations
        if options.outlying[choice.name] and max(choice.bits) > max(domain[choice.name])
    }


def harmful(suspected: Domain, domain: Domain, scores: Scores) -> Domain:
    """Those of the suspects whose score confirms it, the worst first."""
    costs = {name: scores[name][max(domain[name])] for name in suspected}
    ranked = sorted(costs, key=lambda name: -costs[name])
    return {name: suspected[name] for name in ranked if costs[name] > _HARMFUL_SCORE}


def warning(names: Domain, base_loss: float, wide_loss: float, widened: bool) -> str:
    found = (
        f"Outliers in {first_few(list(map(repr, names)))} raise the loss from {wide_loss:.3g} to "
        f"{base_loss:.3g} at their base width."
    )
    if widened:
        return f"{found} The plan widens them; a rule with activation_bits=8 prevents that."
    return f"{found} Give a budget, such as --weights 100%, and the plan will widen them."

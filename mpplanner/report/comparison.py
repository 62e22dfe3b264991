"""The document for several models or targets side by side."""

from __future__ import annotations

from collections.abc import Mapping

from mpplanner._util.text import finite
from mpplanner.errors import MPPlannerError
from mpplanner.report.document import heading
from mpplanner.report.report_input import Record, ReportInput

Results = Mapping[str, ReportInput | MPPlannerError]  # by target
_BEST_FIRST = ("fits", "needs_mixed_precision", "unknown", "infeasible", "refused")


def compare(results: Mapping[str, Results], every_target: bool) -> Record:
    """`results` are by model. A target that refused the rules or the budget has its error.

    The verdict is the worst of all. But among every target, a model counts with its best on those
    that set a limit, since any model fits the others.
    """
    sizings = [
        x.sizing for own in results.values() for x in own.values() if isinstance(x, ReportInput)
    ]
    rows, counted = [], []
    for model, own in results.items():
        entries = [{"model": model, "target": name} | _entry(x) for name, x in own.items()]
        if every_target:
            entries.sort(key=lambda x: (not x["limited"], _BEST_FIRST.index(x["verdict"])))
        rows += entries
        counted += entries[:1] if every_target else entries
    first, is_one = sizings[0], len(results) == 1
    document = heading("comparison", first.model if is_one else ", ".join(results)) | {
        "models": list(results),
        "every_target": every_target,
        "accounting": first.accounting,
        "parameters": first.parameters if is_one else None,
        "macs": first.macs if is_one else None,
        "verdict": max((entry["verdict"] for entry in counted), key=_BEST_FIRST.index),
        "reason": _reason(rows, counted, every_target),
        "warnings": list(dict.fromkeys(text for each in sizings for text in each.warnings)),
        "targets": rows,
    }
    return finite(document)


def _reason(rows: list[Record], counted: list[Record], every_target: bool) -> str:
    if every_target and len(counted) == 1:
        limited = [entry["verdict"] for entry in rows if entry["limited"]]
        return (
            f"At its base widths it fits {limited.count('fits')} of the {len(limited)} targets "
            "on which a limit applies."
        )
    fitting = sum(entry["verdict"] == "fits" for entry in counted)
    if every_target:
        return f"{fitting} of the {len(counted)} models fit a target on which a limit applies."
    return f"{fitting} of the {len(counted)} fit as they are, and all must."


def _entry(result: ReportInput | MPPlannerError) -> Record:
    if not isinstance(result, ReportInput):
        return {"verdict": "refused", "limited": False, "reason": str(result)}
    sizing, (verdict, reason) = result.sizing, result.verdict
    return {
        "verdict": verdict,
        "limited": bool(result.limits),
        **sizing.resource_utilization.to_dict(),
        **{pool: sizing.device.get(pool) for pool in ("flash", "ram", "shared")},
        "macs": sizing.macs,
        **{key: (result.accuracy or {}).get(key) for key in ("top1", "rmse", "metric")},
        "exact": sizing.exact,
        "reason": reason,
    }

"""Samples in text files."""

from __future__ import annotations

import csv
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mpplanner.errors import DataError

SUFFIXES = (".txt", ".tsv", ".csv")
_TEXT_COLUMNS = ("sentence", "text")

Tokenizer = Callable[..., Any]  # called as those of the transformers package are


def windows(path: Path, tokenizer: Tokenizer, length: int) -> dict[str, np.ndarray]:
    """Running text, cut into full windows of `length` tokens."""
    text = _read(path) if path.suffix.lower() == ".txt" else "\n".join(_rows(path)[0])
    tokens = tokenizer(text, verbose=False)["input_ids"]
    if len(tokens) < length:
        raise DataError(
            f"{path} has {len(tokens)} tokens, fewer than one window of {length}. "
            "Give more text, or a shorter --context-length."
        )
    return {"input_ids": np.array(tokens[: len(tokens) // length * length]).reshape(-1, length)}


def sentences(path: Path, tokenizer: Tokenizer, length: int) -> dict[str, np.ndarray]:
    """One sample per line or row, padded or cut to `length`, with any labels."""
    texts, labels = _rows(path)
    encoded = tokenizer(texts, padding="max_length", truncation=True, max_length=length)
    arrays = {name: np.array(encoded[name]) for name in ("input_ids", "attention_mask")}
    if others := [label for label in labels if not label.strip().isdecimal()]:
        warnings.warn(
            f"{path} has the label {others[0]!r}, so no accuracy is measured. "
            "Give every row its class as a number from 0.",
            stacklevel=1,
        )
    elif labels:
        arrays["labels"] = np.array([int(label) for label in labels])
    return arrays


def _rows(path: Path) -> tuple[list[str], list[str]]:
    text, suffix = _read(path), path.suffix.lower()
    if suffix == ".txt":
        return [line for line in text.splitlines() if line.strip()], []
    dialect: Any = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if suffix == ".tsv" else {}
    try:
        reader = csv.DictReader(io.StringIO(text), restval="", **dialect)
        rows = [{str(key).strip().lower(): cell for key, cell in row.items()} for row in reader]
    except csv.Error as error:
        raise DataError(f"{path} is not a valid table ({error}). Repair that row.") from error
    column = next((name for name in _TEXT_COLUMNS if rows and name in rows[0]), None)
    if column is None:
        raise DataError(
            f"{path} needs a header with a column called 'sentence' or 'text', and rows below it. "
            "Class numbers go in a column called 'label'."
        )
    return [row[column] for row in rows], [row["label"] for row in rows if "label" in row]


def _read(path: Path) -> str:
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise DataError(f"{path} cannot be read as text ({error}). Save it as UTF-8.") from error
    if not text.strip():
        raise DataError(f"{path} is empty. Give it some typical text.")
    return text.replace("\r\n", "\n")

"""Markdown, CSV and the terminal, read back by other parsers and set against the JSON."""

import csv
import subprocess
import sys

import onnx
import pytest
from markdown_it import MarkdownIt

import mpplanner as mp
from mpplanner._util import units
from mpplanner.hardware.loading import builtin_names, c_form_names
from mpplanner.report import markdown
from mpplanner.report.names import shortener
from tests.report import models

SPELT_OUT = [*models.HOSTILE[:3], r"@SUM(1)\x1b[2J\n"]


def test_csv_has_the_figures_and_no_formulas(frontier, document_of, tmp_path):
    document = document_of(frontier)
    with frontier.report(tmp_path / "report.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    layers = [row for row in rows if row["section"] == "layers"]
    names = [row["name"] for row in layers]
    assert names == [SPELT_OUT[0], "'=1+1", SPELT_OUT[2], f"'{SPELT_OUT[3]}"]
    for key in ("weight_bytes", "macs", "bops", "latency", "weight_sensitivity"):
        assert [float(row[key]) for row in layers] == [x[key] for x in document["layers"]]
    figures = {(row["section"], row["name"]): row["value"] for row in rows}
    assert figures["verdict", ""] == "fits"
    assert int(figures["arena", ""]) == document["arena"]
    assert float(figures["fidelity", "loss"]) == document["fidelity"]["loss"]
    cells = [cell for row in rows for cell in row.values()]
    assert not any(cell.startswith(("=", "+", "@", "--")) for cell in cells)


def test_markdown_keeps_names_as_text(frontier, document_of, tmp_path):
    text = frontier.report(tmp_path / "report.md").read_text()
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    spans = [child for token in tokens for child in token.children or ()]
    allowed = {"text", "strong_open", "strong_close", "code_inline"}
    assert {span.type for span in spans} <= allowed
    shown = {"".join(child.content for child in token.children or ()) for token in tokens}
    assert set(SPELT_OUT[1:]) <= shown
    assert {f"{layer['bops']:,}" for layer in document_of(frontier)["layers"]} <= shown


@pytest.mark.parametrize("name", ["*plain* <b>", "a`<b>`c", "`<b>", "``<b>\\", "<b>` `<b>"])
def test_markdown_quotes_names_in_code_spans(frontier, document_of, name):
    document = document_of(frontier)
    document = document | {"worst_output": document["worst_output"] | {"name": name}}
    tokens = MarkdownIt("commonmark").parse(markdown.render(document))
    (line,) = (token.children for token in tokens if token.content.startswith("**Worst output"))
    assert {span.type for span in line} <= {"text", "strong_open", "strong_close", "code_inline"}
    if "`" not in name:
        assert [span.content for span in line if span.type == "code_inline"] == [name]
        assert not any("`" in span.content for span in line)


def test_the_terminal_shows_the_same_and_no_control_characters(run, folder):
    onnx.save(models.convnet(models.HOSTILE), "odd.onnx")
    arguments = ("size", "odd.onnx", "--weights", "90%", "--full")
    text, document = run(*arguments).out, run(*arguments, "--json").json
    assert "\x1b" not in text and SPELT_OUT[3] in text
    assert all(f"{layer['traffic_unfused']:,}" in text for layer in document["layers"])
    assert document["advice"] and all(item["title"] in text for item in document["advice"])
    assert "Verdict: needs mixed precision." in text


def test_an_unknown_suffix_is_refused(run, folder):
    with pytest.raises(mp.ExportError, match=r"\.html, \.md, \.json or \.csv"):
        mp.analyze("net.onnx").report("report.pdf")
    result = run("size", "missing.onnx", "--report", "report.pdf")
    assert result.status == 2 and "report.pdf" in result.err


def test_a_short_name_works_as_a_rule():
    names = [f"model/block_{index}/{'FusedBatchNormV3;' * 9}Conv2D" for index in range(4)]
    short = shortener(names)(names[2])
    assert len(short) < 50
    analysis = mp.analyze(models.convnet(names), rules=[mp.Rule(short, weight_bits=2)])
    assert [layer.weight_bits for layer in analysis.layers] == [8, 8, 2, 8]
    twins = [f"{'a' * 60}{index}{'b' * 60}" for index in range(2)]
    assert shortener(twins)(twins[0]) == twins[0]


def test_the_names_of_stripes_are_short_and_stay_apart():
    first, second = (f"model/{'FusedBatchNormV3;' * 9}Conv2D_{index}" for index in range(2))
    names = [f"{x}{end} (stripe 2)" for x in (first, second) for end in ("", " (padded)")]
    names.append(f"{first} (rows 0:8 for {second}) (stripe 2)")
    short = list(map(shortener(names), names))
    assert len(set(short)) == 5 and max(map(len, short)) < 125
    assert short[3].endswith("Conv2D_1 (padded) (stripe 2)")


def test_sizing_loads_only_what_it_needs(folder):
    script = """if True:
        import contextlib, sys
        from mpplanner.cli.main import main
        for more in ([], ["--json"], ["--report", "report.html"]):
            with contextlib.suppress(SystemExit):
                main(["size", "net.onnx", *more])
            print(*({"torch", "jinja2"} & set(sys.modules)), ".", file=sys.stderr)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.splitlines() == [".", ".", "jinja2 ."]


def test_every_target_in_one_table(run, folder, monkeypatch):
    assert "rp2040+c" in c_form_names()
    monkeypatch.setattr("mpplanner.cli.sizing.c_form_names", lambda: ["nano33ble+c"])
    arguments = ("size", "net.onnx", "--rule", "w1 weight_bits=2", "--weights", "4KiB")
    result = run(*arguments, "--target", "all", "--json", "--out", "all")
    entries = {entry["target"]: entry for entry in result.json["targets"]}
    assert result.status == 0 and set(entries) == {*builtin_names(), "nano33ble+c"}
    assert entries["nano33ble+c"]["latency"] > 0
    assert entries["tflm"]["verdict"] == "refused" and "cannot have" in entries["tflm"]["reason"]
    for name in ("generic", "gap9", "imx500@1.0"):
        alone = run(*arguments, "--target", name, "--json").json
        assert entries[name]["verdict"] == alone["verdict"]
        assert alone["resource_utilization"].items() <= entries[name].items()
    for suffix in ("html", "md"):
        assert (
            f"{entries['gap9']['weights_memory']:,}"
            in (folder / f"all/report.{suffix}").read_text()
        )
    huge = run("size", "net.onnx", "--target", "all", "--input-shape", "1,3,4096,4096")
    assert huge.status == 1 and "no limit" in huge.out and "it fits 0 of" in huge.out
    assert run("size", "net.onnx", "--target", "all", "--rule", "typo weight_bits=8").status == 2


def test_times_have_no_exponent():
    shown = [units.show(seconds, units.SECONDS) for seconds in (9.3e-8, 0.4, 12.3456)]
    assert shown == ["0.000093 ms", "400 ms", "12350 ms"]

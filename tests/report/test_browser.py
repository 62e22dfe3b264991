"""The HTML report, as Chromium shows it."""

import pytest

import mpplanner as mp
from mpplanner.hardware.loading import with_memory
from tests.report import browsing, models

ROWS = """table => [...table.tBodies[0].rows].map(row => Object.fromEntries(
    [...row.cells].map((cell, index) =>
        [table.tHead.rows[0].cells[index].dataset.key, cell.title || cell.textContent])))"""


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright", reason="Playwright is not installed")
    if browsing.find_chromium() is None:
        pytest.skip("Chromium is not on PATH")
    with browsing.chromium() as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's report. Afterwards, the page must have logged and loaded nothing."""
    page, events = browser.new_page(), []
    page.set_default_timeout(300_000)  # a busy machine is no failure
    address = (tmp_path / "report.html").as_uri()
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("request", lambda request: events.append(request.url))

    def show(result):
        result.report(tmp_path / "report.html")
        page.goto(address)
        return page

    yield show
    page.close()
    assert events == [address]


def rows(page, table):
    return page.locator(f"#{table}").evaluate(ROWS)


def number(text):
    return float(text.replace(",", "").removesuffix(" B") or 0)


def sort_by(page, key):
    page.locator(f"#layers th[data-key={key}] button").click()
    return rows(page, "layers")


def test_figures_equal_the_jsons(show, frontier, document_of):
    page, document = show(frontier[1]), document_of(frontier[1])
    assert page.inner_text("#verdict") == frontier[1].verdict.capitalize()
    assert f"{document['worst_output']['error']:.3g}" in page.inner_text("#fact-worst b")
    assert number(page.inner_text("#fact-arena b")) == document["arena"]
    assert page.inner_text("#fact-fidelity b") == f"{document['fidelity']['agreement']:.1%}"
    for entry in document["resources"][:3]:
        gauge = page.locator(f"#deployed-{entry['metric']}")
        assert number(gauge.locator(".used").inner_text()) == entry["used"]
        parts = [number(text) for text in gauge.locator("dd").all_inner_texts()]
        assert parts == [size for size in entry["parts"].values() if size]
    keys = ("weight_bits", "weight_bytes", "cut_bytes", "macs", "bops", "trainable")
    for shown, layer in zip(rows(page, "layers"), document["layers"], strict=True):
        for key in (*keys, "traffic_fused", "traffic_unfused"):
            assert number(shown[key]) == layer[key]
        assert number(shown["latency"]) == pytest.approx(layer["latency"] * 1e3, abs=1e-4)
    for mode, used in document["modes"].items():
        assert [number(row[mode]) for row in rows(page, "modes")[:4]] == list(used.values())[:4]
    for shown, point in zip(rows(page, "frontier"), document["frontier"]["points"], strict=True):
        assert number(shown["used"]) == point["used"]


def test_charts_are_drawn_to_scale(show, frontier, document_of):
    page, document = show(frontier[1]), document_of(frontier[1])

    def heights(chart):
        marks = page.locator(f"#chart-{chart} rect")
        found = marks.evaluate_all("marks => marks.map(mark => mark.getBBox().height)")
        return pytest.approx([height / max(found) for height in found], abs=1e-3)

    def relative(records, key):
        return [record[key] / max(other[key] for other in records) for record in records]

    assert heights("schedule") == relative(document["schedule"], "bytes")
    assert heights("arena") == relative(document["buffers"], "bytes")
    assert heights("weight") == relative(document["layers"], "weight_bits")
    assert page.locator("#chart-weight circle").count() == 4
    assert page.locator("#chart-roofline circle").count() == 4
    assert page.locator("#chart-frontier circle").count() == len(frontier)


def test_names_stay_text(show, frontier):
    page = show(frontier)
    assert [row["name"] for row in rows(page, "layers")][:3] == list(models.HOSTILE[:3])
    assert page.locator("script").count() == 1 and page.locator("img").count() == 0
    assert page.evaluate("window.ran") is None


def test_sorting_filtering_and_the_hierarchy(show):
    page = show(mp.analyze(models.convnet()))
    listed = ["/stem/Conv", "body", "/body/a/Conv", "/body/b/Conv", "/head/Conv"]
    assert [row["name"] for row in rows(page, "layers")] == listed
    falling = ["1,179,648", "589,824", "221,184", "147,456"]
    assert [row["macs"] for row in sort_by(page, "macs")] == falling
    assert [row["macs"] for row in sort_by(page, "macs")] == falling[::-1]
    assert [row["name"] for row in sort_by(page, "macs")] == listed
    assert [row["name"] for row in sort_by(page, "name")] == sorted(set(listed) - {"body"})
    page.fill("#filter", "BODY/")
    assert [row["name"] for row in rows(page, "layers")] == listed[2:4]


def test_narrow_dark_and_printed(show, frontier):
    page = show(frontier)
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340

    def brightness(**media):
        page.emulate_media(**media)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness(color_scheme="light") > 200 > 50 > brightness(color_scheme="dark")
    assert brightness(color_scheme="dark", media="print") == 255


def test_two_thousand_layers(show, tmp_path):
    # No board has less RAM, so none is tried for the advice.
    target = with_memory(mp.load_tpc("generic"), flash="1 MiB", ram="1 KiB")
    page = show(mp.analyze(models.chain(2000), None, target))
    assert (tmp_path / "report.html").stat().st_size < 3_000_000
    assert len(rows(page, "layers")) == 200
    page.locator("#layers th[data-key=name] button").dblclick()
    assert rows(page, "layers")[0]["name"] == "/b199/l1999/MatMul"
    page.click("#more")
    assert page.locator("#layers tbody tr").count() == 2000

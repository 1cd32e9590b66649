"""The HTML report, in headless Chromium."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.commands.support import IPURUN, SAMPLES, write

IPUC = [sys.executable, "-c", "from ipuc.cli.ipuc import main; main()"]

LAYERS = "\n".join(
    [
        "h2d_stream x: f32[8, 16]\nd2h_stream y: f32[8, 16]",
        *(f"var w{n}: f32[16, 16] = normal(std=0.1)" for n in range(20)),
        "graph main {\nh = host_load(x)",
        *(f'name_scope("layer{n}") {{ h <- tanh(h @ w{n}) + h }}' for n in range(19)),
        'name_scope("head") { z = softmax(sin(h @ w19), axis=1) }',
        "host_store(y, z)\n}",
    ]
)

HOSTILE = r"""
h2d_stream `</script><script>alert(1)</script>`: f32[2]
d2h_stream y: f32[2]
graph main {
  x = host_load(`</script><script>alert(1)</script>`)  # <!-- <img src=x onerror=alert(2)>
  dot_checkpoint("<img src=x onerror=alert(3)>\"\\N{{title}}")
  host_store(y, exp(x))
}
"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium, such as Debian's package `chromium`"
    with sync_playwright() as playwright:
        options = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=options)


@pytest.fixture
def opened(browser):
    """Opens a program's report. Any request but for the page, and any error or alert, fails."""
    page, trouble = browser.new_page(), []
    page.on("request", lambda r: r.url.endswith("/report.html") or trouble.append(r.url))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))

    def open_(program, *options):
        subprocess.run([*IPUC, "viz", program, "-o", "report.html", *options], check=True)
        page.goto(Path("report.html").absolute().as_uri())
        return page

    yield open_
    page.close()
    assert trouble == []


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def box(page, text):
    return page.locator("#canvas .node", has_text=text)


def test_a_scope_opens_and_the_path_leads_back(opened):
    page = opened(write("p.ipuir", LAYERS))
    assert box(page, "softmax").count() == 0
    box(page, "head").dispatch_event("click")
    assert box(page, "softmax").count() == 1
    assert page.locator("#path button").all_inner_texts() == ["program", "head"]
    page.locator("#path button").first.click()
    assert box(page, "softmax").count() == 0


def test_search_finds_an_op_with_its_line_and_its_kernel(opened):
    page = opened(write("p.ipuir", LAYERS))
    page.fill("#search", "head sin")
    page.locator("#found button", has_text="sin").click()
    assert page.locator("#canvas .chosen").text_content() == "sin"
    details = page.inner_text("#details")
    assert "p.ipuir:44:" in details and "softmax(sin(h @ w19), axis=1)" in details
    assert "matmul" in page.inner_text("#details table")
    page.fill("#search", "no such thing")
    assert page.inner_text("#found") == "Nothing matches."


def test_it_pans_and_zooms(opened):
    page = opened(SAMPLES / "digits.ipuir")
    node = page.locator("#canvas .node").first
    before = node.bounding_box()
    page.mouse.move(300, 300)
    page.mouse.down()
    page.mouse.move(350, 320, steps=5)
    page.mouse.up()
    assert node.bounding_box()["x"] == pytest.approx(before["x"] + 50, abs=2)
    page.dispatch_event("#canvas", "wheel", {"deltaY": -300})
    assert node.bounding_box()["width"] > 1.5 * before["width"]


def test_memory_the_pipeline_and_measured_times(opened):
    program = SAMPLES / "pipeline.ipuir"
    subprocess.run(
        [*IPURUN, program, program.with_suffix(".yaml"), "--trace", "t.json"], check=True
    )
    page = opened(program, "--profile", "t.json")
    assert "%" in page.text_content("#canvas")
    page.click("#tabs [data-tab=memory]")
    assert page.locator("#memory .chart").count() == 3
    assert "projected" in page.inner_text("#memory")
    page.click("#tabs [data-tab=pipelines]")
    assert page.locator("#pipelines rect").count() == 3 * 4
    page.click("#tabs [data-tab=kernels]")
    assert "µs" in page.inner_text("#kernels")


def test_names_stay_text(opened):
    page = opened(write("<b>&.ipuir", HOSTILE))
    assert page.title() == page.inner_text("h1") == "<b>&.ipuir"
    shown = page.text_content("#canvas")
    assert "</script><script>alert(1)</script>" in shown
    assert '<img src=x onerror=alert(3)>"\\N{{title}}' in shown
    page.fill("#search", "host_load")
    page.locator("#found button").first.click()
    assert "<img src=x onerror=alert(2)>" in page.inner_text("#details")
    assert page.locator("img, b").count() == 0

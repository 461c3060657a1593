"""The HTML page in headless Chromium. SHARDPROOF_SCREENSHOTS names a folder to keep pictures in."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from support import HOSTILE, hostile_report, make_case, rebuild, with_findings

SCREENS = {"wide": (1200, "light"), "narrow": (360, "dark")}


@pytest.fixture(scope="module")
def browser():
    """The one on PATH, or else Playwright's own, which scripts/setup installs."""
    finder = Path(__file__).parents[2] / "scripts" / "find-browser"
    program = subprocess.run([finder], capture_output=True, text=True).stdout.strip() or None
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture(params=SCREENS)
def visit(browser, request, shell):
    width, scheme = SCREENS[request.param]
    page = browser.new_page(
        viewport={"width": width, "height": 900}, color_scheme=scheme, offline=True
    )
    requests, complaints = [], []
    page.on("request", lambda each: requests.append(each.url))
    page.on("console", complaints.append)

    def visit(report):
        page.goto((rebuild(shell, report) / "report.html").as_uri())
        if folder := os.environ.get("SHARDPROOF_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
        return page

    yield visit
    assert (len(requests), complaints) == (1, [])
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.findall(r"\d+", background)[0]) < 128) == (scheme == "dark")
    page.close()


def test_clean(visit, toy):
    report = toy.replay(make_case(ranks=[1, 2])).report
    page = visit(report)
    assert page.inner_text("h1") == "✓ Holds"
    cells = [" ".join(text.split()) for text in page.locator(".grid td[class]").all_inner_texts()]
    assert cells == ["untested", "✓ 1 run all held", "untested", "untested"]
    assert "sgd" in page.text_content("#coverage dl")


def test_failing(visit, toy):
    page = visit(hostile_report(toy))
    assert page.inner_text("h1") == "✗ Broken"
    assert page.locator(".lane > b").all_inner_texts() == ["Job 1, 2 ranks", "Job 2, 3 ranks"]
    assert page.inner_text(".here").startswith("restore")
    assert page.locator(".picture").first.locator(".missing").all_inner_texts() == ["\u2212"] * 2
    assert re.search(r"expected.*0x[0-9a-f]{8}.*actual\s+absent", page.inner_text(".bits"), re.S)
    assert page.inner_text(".command").startswith("shardproof replay")
    assert HOSTILE in page.inner_text(".finding .title")
    assert page.locator("script, img, .title b").count() == 0


def test_many(visit, toy):
    page = visit(with_findings(toy.replay(make_case(), TOY_FAULT="everyone-owns").report, 100))
    tags = [
        text.lower().split()[:2] for text in page.locator(".finding > summary").all_inner_texts()
    ]
    order = [[status, severity] for status in ("new", "known") for severity in ("silent", "crash")]
    assert tags == [each for each in order for _ in range(25)]
    assert page.locator(".finding[open]").count() == 0

"""The report in a real browser with no network."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import numlever

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


def opened(browser, path, width=1200):
    page, trouble = browser.new_context(offline=True, viewport={"width": width, "height": 900}).new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("request", lambda request: request.url.startswith("http") and trouble.append(request.url))
    page.goto(path.resolve().as_uri())
    page.wait_for_selector("body[data-drawn]", timeout=120_000)
    assert trouble == []
    marks = page.eval_on_selector_all(".panel", "all => all.map(p => p.querySelectorAll('.role-mark path').length)")
    assert marks
    assert min(marks) > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def test_every_chart_of_a_full_study_draws(browser, full_study):
    page = opened(browser, full_study.report)
    assert page.locator("#findings li").all_inner_texts() == full_study.findings
    assert page.locator("section").count() == 9


def test_a_narrow_screen(browser, study):
    assert opened(browser, study.report, width=380).locator("section").count() == 3


def test_users_text_stays_text(browser, on_adder):
    result = on_adder("probe", target=lambda p: p.a, name=HOSTILE, template=HOSTILE + "{a}+{b}=", n=100)
    page = opened(browser, result.report)
    assert page.locator("img").count() == 0
    assert HOSTILE in page.inner_text("#findings")
    assert "<img" not in result._repr_html_()


def test_runs_side_by_side(browser, study, full_study, tmp_path):
    page = opened(browser, numlever.report(study.folder, full_study.folder, out=tmp_path / "both.html"))
    assert "The runs differ in size" in page.inner_text("#findings")
    assert "Probe quality against accuracy" in page.inner_text("body")

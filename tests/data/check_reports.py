"""Reads the reports of tests/e2e/reports.rs: `check_reports.py CHECK FILE [ODD_NAME]`."""

import contextlib
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import xmlschema
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright


def junit(path, odd):
    xmlschema.validate(path, f"{sys.prefix}/junit-10.xsd")
    root = ElementTree.parse(path).getroot()
    suites = {suite.get("name"): suite for suite in root}

    def endings(label):
        return {case.get("name"): [child.tag for child in case] for case in suites[label].iter("testcase")}

    cases = "//p:py__cases_test__target_backends__"
    assert endings(cases + "cpu") == {"test_good": [], "test_bad": ["failure"], "test_shy": ["skipped"]}
    assert endings(cases + "cuda")["test_bad"] == ["skipped"], "a known failure is green"
    assert "assert 1 < 0, 'a & b'" in suites[cases + "cpu"].find(".//failure").text
    assert "</script></pre>]]><b>" in suites["//p:" + odd].find(".//failure").text
    assert [root.get("tests"), root.get("failures")] == ["13", "3"]


def markdown(path, odd):
    html = MarkdownIt("gfm-like", {"linkify": False}).render(Path(path).read_text())
    page = ElementTree.fromstring(f"<body>{html}</body>")
    plain = {
        "body",
        "h2",
        "h3",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "code",
        "details",
        "summary",
        "pre",
    }
    assert {element.tag for element in page.iter()} <= plain
    assert "//p:" + odd in ["".join(cell.itertext()) for cell in page.iter("td")]
    assert any("wrong" in log.text for log in page.iter("pre"))


@contextlib.contextmanager
def opened(path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab, events = browser.new_page(), []
        for kind in ["pageerror", "dialog", "request"]:
            tab.on(kind, lambda event: events.append(event))
        tab.goto(Path(path).resolve().as_uri())
        yield tab
        assert len(events) == 1, f"nothing but the page itself is loaded, and nothing goes wrong: {events}"


def page(path, odd):
    with opened(path) as tab:
        rows, keys = tab.locator("#matrix tbody tr"), tab.keyboard
        expect(tab.locator("h1")).to_have_text("✗ Failed: 3 passed, 1 xfailed, 3 failed, 2 skipped")
        expect(tab.locator("#matrix thead th").nth(2)).to_contain_text("cpu66% · 2/3")
        expect(tab.locator("#rates tbody tr").first).to_have_text("dtype = f16100% · 1/10% · 0/1none ran")
        expect(tab.locator(".device")).to_have_count(2)
        expect(tab.locator(".device").first).to_contain_text("idle")
        expect(rows.first.locator("th")).to_have_text("//p:" + odd)
        rows.first.locator("button").click()
        expect(tab.locator("pre.log")).to_contain_text("</script></pre>]]><b>")
        assert tab.locator("img, b").count() == 0
        keys.press("Escape")

        keys.press("/")
        keys.type("DTYPE f16")
        expect(rows).to_have_count(1)
        # Past the four statuses, to the matrix.
        for key in ["Tab"] * 5 + ["ArrowRight", "Enter"]:
            keys.press(key)
        label = "//p:s__t__dtype__f16__target_backends__cuda"
        for text in [
            "✗ failed",
            "exited with code 1",
            "gpu",
            "wrong",
            f"rulegen run --test_env=API_TOKEN {label}",
        ]:
            expect(tab.locator("dialog")).to_contain_text(text)
        keys.press("Escape")
        expect(tab.locator(":focus")).to_have_text("✗ failed")
        tab.fill("#text", "")
        tab.uncheck("[value=failed]")
        expect(tab.locator("#matrix button")).to_have_count(6)

        background = "getComputedStyle(document.body).backgroundColor"
        assert tab.evaluate(background) == "rgb(255, 255, 255)"
        tab.emulate_media(color_scheme="dark")
        assert tab.evaluate(background) == "rgb(13, 17, 23)"


def large_page(path):
    with opened(path) as tab:
        expect(tab.locator("#page")).to_have_text("Rows 1 to 100 of 50,000")
        assert tab.locator("*").count() < 10_000
        tab.click("#next")
        expect(tab.locator("#page")).to_have_text("Rows 101 to 200 of 50,000")
        tab.fill("#text", "a__249__b__199")
        expect(tab.locator("#matrix button")).to_have_count(2)


globals()[sys.argv[1]](*sys.argv[2:])

"""The step-through page, in a real browser."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import tinygrad_mlp as tm
from tinygrad_mlp import Tensor, nn

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
# Keep the browser itself off the network.
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]

VISIBLE_TEXT = """() => Object.fromEntries([...document.querySelectorAll(".node")].map((node) => {
    const texts = [...node.querySelectorAll("text")]
        .filter((text) => getComputedStyle(text).visibility === "visible")
        .map((text) => text.textContent.replaceAll("\\u00a0", " ").trim());
    return [texts[0], texts];
}))"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a picture's page, and afterwards checks for errors and for requests."""
    page, path = browser.new_page(), tmp_path / "graph.html"
    problems, requests = [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda request: requests.append(request.url))

    def open_page(picture):
        picture.save(path)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert problems == []
    assert requests == [path.as_uri()]


def press(page, key, times=1):
    for _ in range(times):
        page.keyboard.press(key)


def equations(page):
    return [" ".join(text.split()) for text in page.locator(".equation").all_inner_texts()]


def shown(page, word):
    """By box, the lines after "value" or "grad" that can be seen."""
    found = {}
    for name, texts in page.evaluate(VISIBLE_TEXT).items():
        rest = texts[texts.index(word) + 1 :] if word in texts else []
        if lines := rest[: rest.index("grad")] if "grad" in rest else rest:
            found[name] = " ".join(lines)
    return found


def slopes(page):
    return sorted(s.strip() for s in page.locator(".edge text:visible").all_text_contents())


def test_stepping_forward_and_backward(opened, diamond):
    page = opened(tm.draw(diamond))
    assert (shown(page, "value"), shown(page, "grad"), slopes(page)) == ({"x": "2"}, {}, [])
    press(page, "ArrowRight")
    assert equations(page) == ["a = 3 · x = 3 · 2 = 6"]
    assert shown(page, "value") == {"x": "2", "a": "6"}
    press(page, "ArrowRight", 3)
    assert equations(page) == ["dy/dy = 1"]
    press(page, "ArrowRight", 2)
    assert equations(page) == ["dy/dx += dy/db · 2 · x = 1 · 2 · 2 = 4"]
    assert shown(page, "grad") == {"y": "1", "a": "1", "b": "1", "x": "4"}
    page.click("#next")
    assert equations(page)[1] == "Paths meet here, so they add up. dy/dx = 4 + 3 = 7"
    assert shown(page, "grad")["x"] == "7"
    assert slopes(page) == ["× 1", "× 1", "× 3", "× 4"]
    assert page.is_disabled("#next")
    page.click("#back")
    assert shown(page, "grad")["x"] == "4"
    press(page, "ArrowLeft")
    assert "x" not in shown(page, "grad")
    press(page, "Home")
    assert page.is_disabled("#back")
    page.locator(".node", has_text="power").click()
    assert page.inner_text("#step-title") == "Forward: b"


def test_a_worksheet_waits_to_be_revealed(opened, diamond):
    page = opened(tm.draw(diamond, worksheet=True))
    press(page, "End")
    assert (shown(page, "grad"), slopes(page)) == ({}, [])
    assert equations(page)[0] == "dy/dx += ?"
    page.click("#reveal")
    assert (shown(page, "grad"), slopes(page)) == ({"x": "7"}, ["× 3"])
    press(page, "ArrowLeft")
    assert shown(page, "grad") == {}
    press(page, "r")
    assert shown(page, "grad") == {"x": "4"}


def test_panning_and_zooming(opened, diamond):
    page = opened(tm.draw(diamond))
    place = page.locator(".node").first.bounding_box
    start = place()
    page.mouse.move(20, 20)
    page.mouse.down()
    page.mouse.move(70, 50)
    page.mouse.up()
    assert (place()["x"] - start["x"], place()["y"] - start["y"]) == pytest.approx((50, 30), abs=1)
    page.click("#zoom-in")
    assert place()["width"] == pytest.approx(1.3 * start["width"], rel=0.02)
    page.dispatch_event("main > svg", "wheel", {"deltaY": 400})
    assert place()["width"] < start["width"]
    page.click("#fit")
    assert place() == pytest.approx(start, abs=1)


def test_names_are_text(opened):
    names = ["</script><script>alert(1)</script>", "<img src=x>", "$svg", "tail\\", "权重", "<!--"]
    inputs = [Tensor(1.0, requires_grad=True, name=name) for name in names]
    page = opened(tm.draw(tm.stack(inputs).sum(), title=names[0]))
    press(page, "End")
    assert set(names) < set(shown(page, "grad"))
    assert page.title() == page.inner_text("h1") == names[0]
    assert all(name in page.inner_text("#equations") for name in names)


def test_the_sums_end_at_autodiffs_gradient_through_folds_and_masks(opened):
    cell, w = nn.Linear(2, 2, dtype=float), Tensor([-1.0, 4.0], requires_grad=True, name="w")
    h = tm.zeros(2)
    with np.errstate(invalid="ignore"):
        for _ in range(40):
            h = (cell(h) + tm.where(w > 0, w.sqrt(), w)).tanh()
    page = opened(tm.draw(h.sum(), model=cell))
    press(page, "End")
    found = shown(page, "grad")
    for name, x in {"w": w, "bias": cell.bias}.items():
        assert found[name] == "[{:.4g}, {:.4g}]".format(*tm.grad(h.sum(), x).tolist())

import re
import tomllib

import pytest
from harness import BRIEF_CLIPS, PATIENCE, camera, until
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=PATIENCE * 1000)
ODD = "<i>gate</i> & 50%/#"


@pytest.fixture
def page(tool, site):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=tool("chromium"), args=["--disable-quic"]
        )
        page, faults, requests = browser.new_page(), [], []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        yield page
        browser.close()
    assert not faults
    assert not [
        it for it in requests if not it.removeprefix("blob:").startswith((site.url, "data:"))
    ]


def is_shown(image):
    return image.evaluate("it => it.naturalWidth > 0")


def test_a_line_is_drawn_and_its_events_are_seen(site, video, page):
    text = (
        BRIEF_CLIPS
        + "# By the road\n"
        + camera(ODD, video, "max-rate = 10  # enough")
        + camera("lost", "absent.mp4")
    )
    site.start(text, CUDAVISION_TOKEN="open sesame").token = "open sesame"
    page.goto(site.url)
    page.get_by_label("Token").fill("open sesame")
    page.get_by_text("Sign in").click()
    expect(page.locator(".card", has_text="lost")).to_contain_text("absent.mp4")
    card = page.locator(".card", has_text=ODD)
    until(lambda: is_shown(card.locator("img")))
    card.click()

    live = page.locator(".stage img")
    until(lambda: is_shown(live))
    page.get_by_text("Edit rules").click()
    page.get_by_text("Add line").click()
    box = live.bounding_box()
    for x, y in [(0.5, 0.1), (0.2, 0.9)]:
        page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 0.9 * box["height"])
    page.mouse.up()
    page.get_by_label("Name").fill("road")
    page.get_by_text("Save").click()
    expect(page.locator("main")).to_contain_text(re.compile("road: [1-9][0-9]* left, 0 right"))
    saved = site.file.read_text()
    assert "# By the road\n" in saved and "10  # enough\n" in saved
    (line,) = tomllib.loads(saved)["camera"][0]["line"]
    assert line["points"] == [pytest.approx(it, abs=0.01) for it in ([0.5, 0.1], [0.5, 0.9])]

    site.reload(saved.replace("max-rate", "enabled = false\nmax-rate"))
    until(lambda: any("clip" in it for it in site.events("type=cross")))
    page.get_by_text("Its events").click()
    page.get_by_label("type").select_option("cross")
    expect(page.locator(".card", has_text="enter")).to_have_count(0)
    event = page.locator(".card", has_text="cross road left").last
    until(lambda: is_shown(event.locator("img")))
    event.get_by_text("Keep").click()
    until(lambda: site.events("keep=true"))
    event.get_by_label("Open").click()
    until(
        lambda: page.locator("video").evaluate("it => it.videoWidth == 320 && it.currentTime > 0.3")
    )
    page.get_by_text("Close").click()
    page.get_by_role("link", name="Counts").click()
    expect(page.locator("section", has_text="road: left")).to_contain_text(
        f"{len(site.events('type=cross'))} in all"
    )


def test_a_phone_shows_a_thousand_cameras_and_asks_only_for_those_in_sight(site, video, page):
    idle = "".join(camera(f"camera {it}", video, "enabled = false") for it in range(1, 999))
    site.start(camera("a", video) + idle + camera("z", video))
    asked = []
    page.on(
        "request", lambda request: asked.extend(re.findall("cameras/(.*)/snapshot", request.url))
    )
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(site.url)
    expect(page.locator("main")).to_contain_text("2 of 1000 playing")
    until(lambda: is_shown(page.locator(".card img").first) and len(asked) > 2)
    assert set(asked) == {"a"}
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_label("Name").fill("z")
    until(lambda: is_shown(page.locator(".card img").last))

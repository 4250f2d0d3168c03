"""The review page in a real browser, on a live stream."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import toy_world
from browsing import Person
from commands import eventually
from playwright.sync_api import expect

from sptnet.pipeline.service import reviewing
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.web.client import Client

HOSTILE_NAME = '<img src=x onerror="document.title=1"> & "co"'


@pytest.fixture
def person(page, model, state, start, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    options = ("--folder", inbox, "--watch", "--port", 0, "--rediscover-seconds", 3600)
    stream = start("stream", model.path, "--state", state, *options, "--token", "sesame")
    page.goto(stream.url)
    expect(page.locator("main")).to_contain_text("needs its token")
    page.goto(f"{stream.url}/#token=sesame")
    expect(page.locator(".cards .card")).to_have_count(3)
    expect(page.locator(".card img").first).to_be_visible()
    assert "sesame" not in page.url
    return Person(page, stream, inbox)


def test_each_action_and_its_undo_change_the_next_answers(person, page, tmp_path):
    ten, eleven = person.next_label(10), person.next_label(11)

    person.opens(ten)
    person.answer("n", HOSTILE_NAME)
    person.reads(f"to “{HOSTILE_NAME}”")
    assert person.next_label(10) == HOSTILE_NAME
    expect(page.locator("main .title")).to_contain_text("of 2 in the queue")
    person.opens(HOSTILE_NAME)
    assert page.locator("img[src=x]").count() == 0
    person.undoes("Renamed")
    assert person.next_label(10) == ten

    person.answer("m", "class-0")
    person.accepts("Merge")
    person.reads("Merged")
    assert person.next_label(10) == "class-0"
    person.opens("class-0")
    person.answer("s", "parted")
    person.reads("Split")
    assert (person.next_label(10), person.next_label(0)) == ("parted", "class-0")
    person.undoes("Split")
    assert person.next_label(10) == "class-0"
    person.undoes("Merged")
    assert person.next_label(10) == ten

    person.opens(eleven)
    person.press("d")
    person.reads("Dismissed")
    expect(page.locator("#awaiting")).to_have_text("2")
    assert person.next_label(11) == eleven
    person.undoes("Dismissed")
    expect(page.locator("#awaiting")).to_have_text("3")

    person.press("r")
    person.accepts("Retire")
    person.reads("Retired")
    assert person.next_label(11) is None
    person.undoes("Retired")
    assert person.next_label(11) == eleven

    for act, summary, label in (
        (lambda: person.answer("v", "class-3"), "Moved 1 image", "class-3"),
        (lambda: person.press("x"), "Set 1 image aside", None),
    ):
        person.press("ArrowRight", " ")
        moved = page.locator(".tile[aria-selected=true]").get_attribute("title")
        act()
        person.reads(summary)
        eventually(lambda: person.label_of(moved) == label)  # noqa: B023
        person.undoes(summary)
        eventually(lambda: person.label_of(moved) == eleven)  # noqa: B023
        person.opens(eleven)

    assert person.next_label(40) is None
    person.press("3")
    page.get_by_text("Newest first").click()
    person.press("ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight")
    person.answer("c", "forty")
    person.reads("Made “forty” from 3 images")
    assert person.next_label(40) == "forty"
    person.press("5")
    page.locator(".log li").first.get_by_role("button", name="Undo").click()
    person.reads("Undid: Made")
    assert person.next_label(40) is None

    lessons = [
        tmp_path / "lessons" / name
        for name in toy_world.write_pictures(tmp_path / "lessons", [41] * 4)
    ]
    person.press("4")
    page.set_input_files("input[type=file]", lessons)
    expect(page.locator(".answer h2")).to_have_text("No class fits")
    person.answer("t", "forty-one")
    person.reads("Taught")
    assert person.next_label(41) == "forty-one"
    person.undoes("Taught")
    assert person.next_label(41) is None
    person.press("Shift+U")
    person.reads("Taught")
    assert person.next_label(41) == "forty-one"


def test_dropping_an_image_and_deleting_a_copy(page, model, state, truth):
    with reviewing(model, state, StreamSettings(port=0)) as endpoint:
        page.goto(endpoint.url)
        page.wait_for_selector("main[aria-busy=false]")
        page.evaluate(
            """(bytes) => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
                dispatchEvent(new DragEvent("drop", { dataTransfer }));
            }""",
            list(toy_world.picture(2, 0)),
        )
        expect(page.locator(".answer h2")).to_have_text("class-2")
        nearest = page.locator(".tile").first
        image_id = nearest.get_attribute("title")
        assert truth[image_id] == "class-2"
        nearest.click()
        page.keyboard.press("Delete")
        page.locator("dialog[open]").get_by_role("button", name="Delete").click()
        expect(page.locator("#toast")).to_contain_text("Deleted")
        assert not Client(endpoint).get("/images", id=image_id)[0]["stored"]


def test_another_site_in_the_same_browser_gets_nothing(page, model, state, tmp_path):
    (tmp_path / "index.html").write_text("<title>Another site</title>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        reviewing(model, state, StreamSettings(port=0)) as endpoint,
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as site,
    ):
        threading.Thread(target=site.serve_forever, daemon=True).start()
        attempt = """async (url) => {
            const image = Object.assign(new Image(), { src: `${url}/api/images/1` });
            const works = (promise) => promise.then(() => true, () => false);
            await works(fetch(`${url}/api/classes/6/retire`, { method: "POST", mode: "no-cors" }));
            return [await works(image.decode()), await works(fetch(`${url}/api/classes`))];
        }"""
        page.goto(f"http://127.0.0.1:{site.server_port}")
        assert page.evaluate(attempt, endpoint.url) == [False, False]
        assert Client(endpoint).get("/decisions") == []
        site.shutdown()
        page.goto(endpoint.url)
        assert page.evaluate(attempt, endpoint.url) == [True, True]
        assert len(Client(endpoint).get("/decisions")) == 1

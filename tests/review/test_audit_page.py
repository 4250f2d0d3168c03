"""The audit in a browser, with two tabs and Kafka workers behind the page."""

import toy_world
from browsing import Person
from commands import eventually
from kafka_stream import messages
from playwright.sync_api import expect

from sptnet.formats.context import Context
from sptnet.pipeline.web.client import Client
from sptnet.pipeline.web.endpoint import Endpoint


class Auditor(Person):
    def __init__(self, page, url):
        super().__init__(page)
        page.goto(url)
        self.press("6", "s")

    def sees(self):
        """Return the key of the picture, once it is drawn."""
        drawn = self.page.locator(".subject:not([aria-busy=true]) .picture:has(img)")
        return int(drawn.get_attribute("data-picture").split("/")[2])

    def replies(self, *keys, typing=""):
        key = self.sees()
        self.page.keyboard.type(typing)
        self.press(*keys)
        expect(self.page.locator(f"[data-picture='/audit/{key}/picture']")).to_have_count(0)
        return key


def test_auditing_by_keyboard_in_two_tabs(page, model, kafka, start, tmp_path):
    state, options = tmp_path / "state", {"environment": kafka.environment}
    discoverer = start("stream", model.path, "--state", state, "--role", "discoverer", **options)
    start("stream", model.path, "--role", "worker", **options)
    api, camera = Client(Endpoint(discoverer.url)), Context("<b>gate").to_headers()
    kafka.send([(*message, camera) for message in messages([2] * 12)])
    eventually(lambda: api.get("/audit/question")["waiting"] == 12)

    person, stale = (Auditor(tab, discoverer.url) for tab in (page, page.context.new_page()))
    first = person.sees()
    assert stale.sees() == first
    expect(page.get_by_role("option")).to_have_text([*map(toy_world.name, toy_world.KNOWN)])
    expect(page.locator("[role=option][aria-selected=true]")).to_have_count(0)
    assert not any(word in page.locator("main").inner_html() for word in ("image-", "gate"))
    person.press("Enter")  # With nothing typed, it chooses nothing.
    person.replies("Enter", typing="Class 2")
    stale.replies("+")
    stale.reads("already has a reply")

    second = person.replies("+")
    person.replies("ArrowLeft")
    assert person.sees() == second
    person.replies("ArrowDown", "Enter")
    person.replies("?")
    person.replies("+")
    api.post("/images/delete", keys=[person.sees()])
    expect(page.locator(".subject .missing")).to_be_visible()
    person.press("Escape")

    figures = page.locator(".figure strong")
    expect(figures.nth(2)).to_have_text("4")
    expect(figures.nth(3)).to_have_text("7")
    report = api.get("/audit")
    assert report["unclear"] == 1 and {g["name"] for g in report["by_class"]} == {
        "class-2",
        "class-0",
        None,
    }
    expect(figures.first).to_have_text(f"{report['accuracy']['estimate']:.0%}")
    expect(page.locator("section", has_text="By camera")).to_contain_text("<b>gate")
    assert not api.get("/decisions")
    eventually(lambda: discoverer.metric("sptnet_audit_replies") == 4)

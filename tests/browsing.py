"""Working the review page as a person does."""

import os
from collections import Counter

import toy_world
from commands import eventually
from playwright.sync_api import expect

expect.set_options(timeout=30_000)


class Person:
    """Works the page by keyboard, and sees what the stream answers next."""

    def __init__(self, page, stream=None, inbox=None):
        self.page, self._stream, self._inbox = page, stream, inbox
        self._sent = 5000

    def press(self, *keys):
        for key in keys:
            self.page.wait_for_selector("main[aria-busy=false]")
            self.page.keyboard.press(key)

    def answer(self, key, text):
        self.press(key)
        self.page.locator("dialog[open] input").fill(text)
        self.press("Enter")

    def accepts(self, verb):
        self.page.locator("dialog[open]").get_by_role("button", name=verb).click()

    def selected(self):
        self.page.wait_for_selector("main[aria-busy=false]")
        tiles = self.page.locator(".tile[aria-selected=true]")
        return tiles.evaluate_all("(tiles) => tiles.map((tile) => tile.title)")

    def reads(self, text):
        expect(self.page.locator("#toast bdi")).to_contain_text(text)
        self.page.wait_for_selector("main[aria-busy=false]")

    def opens(self, name):
        self.answer("/", name)
        expect(self.page.locator("h1")).to_have_text(name)

    def undoes(self, text):
        self.press("u")
        self.reads(f"Undid: {text}")

    def next_label(self, number):
        """Stream three more images of a class, and return what most of them are answered."""
        names = toy_world.write_pictures(self._inbox.with_name("draft"), [number] * 3, self._sent)
        self._sent += 3
        for name in names:
            os.utime(self._inbox.with_name("draft") / name, (0, 0))
            (self._inbox.with_name("draft") / name).rename(self._inbox / name)

        def labels():
            return [r["label"] for r in self._stream.results if r["id"] in names]

        eventually(lambda: len(labels()) >= 3)
        return Counter(labels()[:3]).most_common(1)[0][0]

    def label_of(self, image_id):
        return next((r["label"] for r in reversed(self._stream.results) if r["id"] == image_id), "")

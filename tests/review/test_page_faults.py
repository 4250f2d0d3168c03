"""The page with a second tab, a slow server and awkward input."""

import re
from urllib.parse import quote

import pytest
import toy_inspector
import toy_world
from browsing import Person
from commands import eventually, run
from playwright.sync_api import expect
from review_stream import side_by_side

from sptnet.formats.context import Context
from sptnet.pipeline.service import reviewing
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.web.client import Client
from sptnet.pipeline.web.endpoint import MAX_UPLOAD_BYTES, Endpoint


@pytest.fixture
def tab(page, endpoint):
    """Open a new tab at an address."""
    return lambda address: open_tab(page, f"{endpoint.url}/#{address}")


def open_tab(page, url):
    page = page.context.new_page()
    page.goto(url)
    page.wait_for_selector("main[aria-busy=false]")
    return Person(page)


def actions(api):
    return [row["action"] for row in reversed(api.get("/decisions"))]


def test_a_stale_tab_overwrites_nothing_and_keeps_its_typed_name(tab, api):
    first, second = tab("/classes/6"), tab("/classes/6")
    first.answer("n", "Pink-Lady")
    first.reads("Renamed")
    second.answer("n", "Gala")
    second.reads("has since been renamed to 'Pink-Lady'")
    expect(second.page.locator("h1")).to_have_text("Pink-Lady")
    second.press("n")
    expect(second.page.locator("dialog[open] input")).to_have_value("Gala")
    second.page.locator("dialog[open] input").fill("\u200b")
    second.press("Enter")
    expect(second.page.locator("dialog[open] .problem")).to_contain_text("1 to 200 characters")
    second.press("Escape", "3", "a")

    first.press("3", "a")
    first.answer("c", "pink lady")
    first.reads("Moved 5 images to “Pink-Lady”")
    second.answer("c", "other")
    second.reads("A person has since put one of these images in 'Pink-Lady'")
    assert actions(api) == ["rename", "move"]
    second.answer("/", "6")
    expect(second.page.locator("h1")).to_have_text("Pink-Lady")
    expect(second.page.locator(".mark.person")).to_have_count(5)


def test_undo_is_this_tabs_own_and_a_double_click_is_one(tab, api):
    mine, other = tab("/classes/0"), tab("/classes/1")
    for person, name in ((mine, "one"), (mine, "two"), (other, "three")):
        person.answer("n", name)
        person.reads(f"to “{name}”")
    expect(mine.page.locator("#undo")).to_have_attribute("title", "Undo: Renamed “one” to “two”")
    mine.page.locator("#undo").dblclick()
    mine.reads("Undid: Renamed “one” to “two”")
    mine.page.locator("#undo").dispatch_event("click", {"detail": 2})
    mine.press("Shift+U")
    mine.reads("Redid: Renamed “one” to “two”")
    assert actions(api) == ["rename"] * 3 + ["undo", "redo"]
    assert [row["name"] for row in api.get("/classes", limit=2)] == ["two", "three"]


def test_undoing_out_of_order_is_refused_and_in_order_restores_the_labels(tab, api):
    def sizes():
        return {row["id"]: row["size"] for row in api.get("/classes")}

    before, images = sizes(), api.get("/classes/6/images", limit=5)["images"]
    api.post("/images/move", keys=[image["key"] for image in images], class_id=7)
    api.post("/classes/6/merge", into=8)
    first, second = tab("/history"), tab("/history")
    first.page.get_by_label("Undo decision 1").click()
    first.reads("First undo decision 2")
    second.page.get_by_label("Undo decision 2").click()
    second.reads("Undid: Merged")
    first.page.get_by_label("Undo decision 1").click()
    first.reads("Undid: Moved")
    assert sizes() == before


def test_a_name_typed_while_a_decision_saves_is_no_shortcut(tab, api):
    person, held = tab("/classes/6"), []
    page = person.page
    page.route("**/dismiss", lambda route: held.append(route))
    person.press("d")
    # The rest of the word comes the moment that the page is ready, however slow the machine.
    page.evaluate(
        """() => {
            const main = document.querySelector("main");
            const type = (key, timeStamp) => {
                const event = new KeyboardEvent("keydown", { key, bubbles: true });
                Object.defineProperty(event, "timeStamp", { value: timeStamp });
                document.body.dispatchEvent(event);
            };
            type("n", 0);
            const rest = new MutationObserver(() => {
                if (main.ariaBusy === "true") return;
                rest.disconnect();
                [..."dear"].forEach((key, index) => type(key, 200 * (index + 1)));
            });
            rest.observe(main, { attributes: true });
        }"""
    )
    eventually(lambda: page.evaluate("true") and held)[0].continue_()
    person.reads("The page was busy")
    assert actions(api) == ["dismiss"] and not page.locator("dialog[open]").count()

    page.wait_for_function("() => performance.now() > 2000")
    person.press("r")
    expect(page.locator("dialog[open]")).to_contain_text("no longer be answered")
    person.press("Enter")
    expect(page.locator("dialog[open]")).to_have_count(0)
    assert actions(api) == ["dismiss"]


def test_a_copy_deleted_elsewhere_is_no_longer_drawn(tab, api):
    key = api.get("/novel")["images"][0]["key"]
    page = tab(f"/lookup/{key}").page
    expect(page.locator(".answer > .picture img")).to_be_visible()
    api.post("/images/delete", keys=[key])
    expect(page.locator(".answer > .picture")).to_have_class(re.compile("missing"))
    expect(page.locator(f"[data-picture='/images/{key}'] img")).to_have_count(0)


def test_enlarging_and_undoing_keep_the_place(tab):
    person = tab("/classes/0")
    page = person.page
    person.answer("n", "zero")
    person.reads("Renamed")
    page.locator(".tile").last.click()

    def place():
        return person.selected(), page.evaluate("[scrollY, document.activeElement.title]")

    before = place()
    assert before[0] and before[1][0] > 0
    person.press("Enter")
    expect(page.locator("h1")).to_have_text("Look up")
    person.press("Escape")
    expect(page.locator("h1")).to_have_text("zero")
    assert place() == before
    person.undoes("Renamed")
    assert place() == before


def test_a_merge_shows_both_sides_first(tab, api):
    half = api.post("/classes/6/split")["class_id"]
    person = tab("/")
    person.page.get_by_role("button", name="Compare").click()
    expect(person.page.locator("dialog[open] h4")).to_have_text(
        ["Typical", re.compile("Least like"), "Typical", "Least typical"]
    )
    assert actions(api) == ["split"]
    person.accepts("Merge")
    person.reads("Merged")
    assert api.get(f"/classes/{half}")["id"] == api.get("/classes/6")["id"]


def test_many_classes_are_paged_and_the_newest_shown(page, tmp_path):
    model = toy_world.write_model(tmp_path / "model", known=range(72))
    toy_world.write_pictures(tmp_path / "images", range(100, 116))
    run("stream", model.path, "--state", tmp_path / "state", "--folder", tmp_path / "images")
    with reviewing(model, tmp_path / "state", StreamSettings(port=0)) as endpoint:
        api = Client(endpoint)
        for key in range(1, 17):
            newest = api.post("/classes", keys=[key])["class_id"]
        person = open_tab(page, f"{endpoint.url}/#/classes")
        cards = person.page.locator(".card")
        expect(cards).to_have_count(70)
        person.press("]")
        expect(cards).to_have_count(len(api.get("/classes")) - 70)
        person.page.get_by_label("Filter by name").fill("LASS 71")
        expect(cards).to_have_count(1)
        person.press("Escape", "1")
        expect(person.page.locator(".newest .card").first).to_contain_text(f"new-{newest}")
        person.page.get_by_role("link", name="All 16").click()
        expect(person.page.locator("main .title p")).to_have_text("16 classes")


def test_the_novel_rate_has_gaps_and_a_recent_headline(tab, api):
    traffic = {"start": 0, "step": 60, "images": [900, 0, 0, 100], "novel": [0, 0, 0, 50]}
    overview, person = api.get("/overview") | {"traffic": traffic}, tab("/history")
    person.page.route("**/api/overview*", lambda route: route.fulfill(json=overview))
    person.press("1")
    expect(person.page.locator("path.stroke.novel")).to_have_count(2)
    expect(person.page.locator("main")).to_contain_text("50% of the latest 100 images")


def test_teaching_a_folder_of_large_files_with_a_repeat(tab, api, tmp_path):
    toy_world.write_pictures(folder := tmp_path / "lesson" / "inner", [41] * 14)
    for file in folder.iterdir():  # Decoders ignore what follows the picture.
        file.write_bytes(file.read_bytes() + bytes(MAX_UPLOAD_BYTES // 14))
    (folder / "again.png").write_bytes(toy_world.picture(41, 1000))
    (folder / "notes.txt").write_text("words")
    person = tab("/")
    page = person.page
    data = {"items": [], "files": [str(folder.parent)], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 300, "data": data})
    expect(page.locator(".upload")).to_have_count(15)
    expect(page.locator(".reason")).to_contain_text("lesson/inner/notes.txt: not an image")
    page.get_by_label("Leave out lesson/inner/000003.png").click()
    (folder / "000001.png").write_bytes(toy_world.picture(0, 0))
    person.answer("t", "forty-one")
    person.reads("Taught “forty-one” with 13 images; skipped 1 repeat")
    (taught,) = api.get("/images", id="lesson/inner/000001.png")
    assert api.get(f"/images/{taught['key']}/similar")["similar"][1]["label"] == "forty-one"
    person.press("2")
    expect(page.locator(".card", has_text="forty-one")).to_contain_text("13 taught")


def test_tokens_in_links_and_a_wrong_one(page, model, state):
    token = 'a%41&b"c'
    with reviewing(model, state, StreamSettings(port=0, token=token)) as endpoint:
        for written in (token, quote(token)):
            opened = open_tab(page, f"{endpoint.url}/#token={written}").page
            expect(opened.locator("h1")).to_have_text("Overview")
        page.goto(endpoint.url)
        page.get_by_label("Token").fill("guess")
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text("That token is wrong")


def test_boxes_and_cameras_with_kafka_workers_behind_the_page(page, model, kafka, start, tmp_path):
    state, options = tmp_path / "state", {"environment": kafka.environment}
    discoverer = start("stream", model.path, "--state", state, "--role", "discoverer", **options)
    worker = start("stream", model.path, "--role", "worker", **options)
    api = Client(Endpoint(discoverer.url))

    def send(index, camera):
        frame, boxes = side_by_side([index % 6, 30], index)
        headers = Context.from_json({"camera": camera, "boxes": boxes}).to_headers()
        kafka.send([(f"frame-{index}".encode(), frame, headers)])

    def labels(index):
        results = [r for r in kafka.values("results") if r["id"] == f"frame-{index}"]
        return [*{str(r["box"]): r["label"] for r in results}.values()]

    for index, camera in enumerate(["gate", "gate", "pond"]):
        send(index, camera)
    eventually(lambda: api.get("/overview")["images"] == 6)
    # A known box may be novel until the first re-discovery, which would make the tabs stale.
    eventually(lambda: api.get("/novel")["total"] == 3)
    person, stale = (open_tab(page, f"{discoverer.url}/#/novel") for _ in range(2))
    page = person.page
    page.get_by_label("Camera").select_option("gate")
    expect(page.locator(".tile .camera")).to_have_text(["gate", "gate"])
    person.press("ArrowRight", "Enter")
    expect(page.locator(".whole img")).to_be_visible()
    whole, outline = (page.locator(name).bounding_box() for name in (".whole", ".outline"))
    assert (outline["x"] - whole["x"]) / whole["width"] == pytest.approx(52 / 96, abs=0.01)
    person.press("Escape")
    expect(page.locator("h1")).to_have_text("Novel images")
    person.press("a")
    person.answer("c", "fox")
    person.reads("Made “fox” from 2 images; 1 look-alike followed")
    page.locator("#toast").get_by_role("button", name="Show").click()
    followers = page.locator("section", has_text="Look-alikes that followed").locator(".tile")
    expect(followers).to_have_attribute("title", "frame-2")
    eventually(lambda: labels(2) == ["class-2", "fox"])
    stale.press("a")
    stale.answer("c", "cat")
    stale.reads("has since put one of these images in 'fox'")

    version = api.get("/overview")["catalog_version"]
    eventually(lambda: worker.metric("sptnet_catalog_version", role="worker") >= version)
    send(3, "pond")
    eventually(lambda: labels(3) == ["class-3", "fox"])
    eventually(lambda: api.get("/overview")["images"] == 8)
    person.undoes("Made")
    eventually(lambda: labels(0) == ["class-0", None])

    person.press("1")
    page.get_by_role("button", name="Week").focus()
    send(4, "pond")
    expect(page.locator(".figure strong").first).to_have_text("10")
    expect(page.get_by_role("button", name="Week")).to_be_focused()


def test_an_enlarged_picture_outlines_its_subject(page, tmp_path):
    model, state = toy_inspector.write_model(tmp_path / "model"), tmp_path / "state"
    (tmp_path / "in").mkdir()
    (tmp_path / "in/part.png").write_bytes(toy_inspector.picture(0, 500, anomalous=True))
    run("stream", model.path, "--state", state, "--folder", tmp_path / "in")
    with reviewing(model, state, StreamSettings(port=0)) as endpoint:
        person = open_tab(page, f"{endpoint.url}/#/novel")
        person.press("ArrowRight", "Enter")
        expect(person.page.locator(".whole img")).to_be_visible()
        expect(person.page.locator(".facts")).to_contain_text("Anomaly0.60")
        whole, box = (
            person.page.locator(name).bounding_box() for name in (".whole img", ".outline")
        )
        shares = [(box["x"] - whole["x"]) / whole["width"], box["height"] / whole["height"]]
        assert shares == pytest.approx([0.25, 0.5], abs=0.01)

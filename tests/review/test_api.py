"""The API over real sockets: what it answers, and whom it refuses."""

import json
import shutil
import socket
from base64 import b64encode
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import toy_world
from commands import eventually
from review_stream import side_by_side

from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import DESCRIPTION, ORIGINS, ModelFolder
from sptnet.pipeline.service import reviewing
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.web.client import Client
from sptnet.pipeline.web.endpoint import MAX_UPLOAD_BYTES
from sptnet.pipeline.web.guard import MAX_JSON_BYTES


def ask(endpoint, path, body=None, **headers):
    """Return the status, the body and the headers of an answer."""
    headers = {"Content-Type": "application/json"} | {
        name.replace("_", "-"): value for name, value in headers.items()
    }
    with closing(HTTPConnection(urlsplit(endpoint.url).netloc, timeout=30)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def start_upload(endpoint, length):
    """Send an upload's headers, and none of its body."""
    address = urlsplit(endpoint.url)
    connection = socket.create_connection((address.hostname, address.port), timeout=30)
    head = f"POST /api/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def test_looking_at_a_stream(api, endpoint, truth):
    overview, classes = api.get("/overview"), api.get("/classes")
    assert overview["images"] == sum(overview["traffic"]["images"]) == len(truth)
    assert overview["images"] == overview["waiting"] + sum(row["size"] for row in classes)
    assert overview["waiting"] == api.get("/novel")["total"] > 0
    assert [row["awaiting"] for row in classes] == [False] * 6 + [True] * 3

    found = api.upload("/similar", toy_world.picture(11, 0))
    assert found["answer"] == api.upload("/predict", toy_world.picture(11, 0))
    assert {truth[image["id"]] for image in found["similar"][:10]} == {"class-11"}
    detail = api.get(f"/classes/{found['answer']['class_id']}")
    assert detail["growth"]["sizes"][0] == 0 and detail["growth"]["sizes"][-1] == detail["size"]
    assert detail["first_seen"] <= detail["last_seen"] and len(detail["nearest"]) == 6
    typical, borderline = (
        [image["key"] for image in api.get(f"/classes/{detail['id']}/images", **order)["images"]]
        for order in ({}, {"order": "borderline"})
    )
    assert typical[:4] == detail["cover"] and borderline[0] not in typical[:4]
    assert ask(endpoint, f"/api/images/{typical[0]}")[1].startswith(b"\xff\xd8")
    assert "/api/classes/{class_id}/merge" in json.loads(ask(endpoint, "/openapi.json")[1])["paths"]

    good = {"id": "good.png", "data": b64encode(toy_world.picture(30, 0)).decode()}
    with pytest.raises(UserError, match=r"bad\.png: not an image"):
        api.post("/examples", name="x", images=[good, {"id": "bad.png", "data": "d29yZHM="}])
    assert api.get("/decisions") == []


def test_training_images_are_shown_and_cannot_be_moved(model, state, tmp_path):
    copied = shutil.copytree(model.path, tmp_path / "model", ignore=lambda *_: [DESCRIPTION])
    (tmp_path / "kept.png").write_bytes(toy_world.picture(5, 0))
    frame, boxes = side_by_side([0, 5])
    (tmp_path / "pair.png").write_bytes(frame)
    boxed = {"path": str(tmp_path / "pair.png"), "box": boxes[1]}
    origins = {-1: str(tmp_path / "kept.png"), -2: str(tmp_path / "gone.png"), -3: boxed}
    (copied / ORIGINS).write_text(json.dumps(origins))
    described = ModelFolder.describe(copied, toy_world.SIZE, {})
    with reviewing(described, state, StreamSettings(port=0)) as endpoint:
        images = Client(endpoint).get("/classes/5/images", limit=1000)["images"]
        shown = {row["key"]: (row["id"], row["box"]) for row in images if row["starting"]}
        assert shown == {-1: ("kept.png", None), -3: ("pair.png", boxes[1])}
        crop = ask(endpoint, "/api/images/-3")[1]
        assert Client(endpoint).upload("/predict", crop)["label"] == "class-5"
        assert Client(endpoint).get("/images/-3/similar")["outline"][0] > 0.5
        assert [ask(endpoint, f"/api/images/{key}")[0] for key in (-1, -2)] == [200, 404]
        assert ask(endpoint, "/api/classes", '{"keys": [-1]}')[0] == 404


def test_a_deleted_copy_leaves_no_bytes_in_the_state(api, endpoint, state):
    image = api.get("/novel")["images"][0]
    pixels = ask(endpoint, f"/api/images/{image['key']}")[1][-120:]

    def on_disk():
        return any(pixels in path.read_bytes() for path in state.glob("state.sqlite*"))

    assert on_disk()
    deletion = api.post("/images/delete", ids=[image["id"], "other"])
    assert deletion == {"deleted": 1, "missing": ["other"]}
    assert not on_disk() and ask(endpoint, f"/api/images/{image['key']}")[0] == 404
    assert [row["stored"] for row in api.get("/images", id=image["id"])] == [False]


def test_mistakes_get_one_line_and_change_nothing(api, endpoint):
    for path, body, status, words in [
        ("/classes/6/rename", {"name": " CLASS-0 "}, 409, "already a class called 'class-0'"),
        ("/classes/6/rename", {"name": " \u200b"}, 422, "1 to 200 characters"),
        ("/classes/6/rename", {"name": "a\ud800"}, 422, ""),
        ("/classes/6/rename", {"label": "a"}, 422, "body.name"),
        ("/classes/99/rename", {"name": "a"}, 404, "no class 99"),
        ("/classes/-1/retire", {}, 404, "no class -1"),
        ("/classes/6/merge", {"into": 6}, 422, "into itself"),
        ("/classes/6/merge", {"into": 10**30}, 422, "body.into"),
        ("/classes/6/reinstate", {}, 409, "not dismissed"),
        ("/classes", {"keys": []}, 422, "body.keys"),
        ("/images/move", {"keys": [-1], "class_id": 6}, 404, "no image with the key -1"),
        ("/images/delete", {"ids": ["\ud800"]}, 422, "body.ids"),
        ("/undo", {}, 409, "nothing to undo"),
        ("/undo", {"number": 7}, 404, "no decision 7"),
    ]:
        answer = ask(endpoint, f"/api{path}", json.dumps(body))
        assert answer[0] == status and words in json.loads(answer[1])["detail"], (path, answer)
    assert b"Content-Type" in ask(endpoint, "/api/undo", "{}", Content_Type="text/plain")[1]
    form = ask(endpoint, "/api/predict", "", Content_Type="multipart/form-data; boundary=x")
    assert b"--data-binary" in form[1]
    assert api.get("/decisions") == []


def test_the_classes_are_searched_and_paged(api, endpoint):
    api.post("/classes/7/rename", name="Pink-Lady")
    with pytest.raises(UserError, match="already a class called 'Pink-Lady'"):
        api.post("/classes/8/rename", name="pink lady")

    def ids(**query):
        return [row["id"] for row in api.get("/classes", **query)]

    assert ids(search="pink lady") == ids(search="7") == ids(name="PINK_LADY") == [7]
    assert ids(kind="awaiting", order="newest") == [8, 6]
    assert ids(order="name", limit=4, offset=5) == [5, 6, 8, 7]
    assert ask(endpoint, "/api/classes?limit=2")[2]["X-Total-Count"] == "9"


def test_an_edit_is_refused_when_its_senders_beliefs_are_outdated(api, endpoint):
    detail, image = api.get("/classes/6"), api.get("/novel")["images"][0]
    as_seen = {"id": 6, "last_decision": detail["last_decision"]}
    api.post("/classes/6/rename", name="first", expect={"classes": [as_seen]})
    api.post("/images/move", keys=[image["key"]], class_id=None)
    was = {name: image[name] for name in ("key", "class_id", "by_person")}
    for path, body, expect in [
        ("/classes/6/rename", {"name": "second"}, {"classes": [{"id": 6, "name": detail["name"]}]}),
        ("/classes/6/retire", {}, {"classes": [as_seen]}),
        ("/classes", {"keys": [image["key"]]}, {"images": [was]}),
    ]:
        assert ask(endpoint, f"/api{path}", json.dumps(body | {"expect": expect}))[0] == 409
    assert len(api.get("/decisions")) == 2
    assert ask(endpoint, "/api/classes/6/retire", "")[0] == 200


def test_predicting_and_teaching_take_boxes(api, endpoint):
    frame, boxes = side_by_side([1, 30])
    image = {"id": "pair.png", "data": b64encode(frame).decode(), "camera": "gate"}
    results = api.post("/predict", **image, boxes=[*boxes, [900, 900, 950, 950]])
    assert [(row["status"], row["label"]) for row in results] == [
        ("known", "class-1"),
        ("novel", None),
        ("rejected", None),
    ]
    assert [(row["id"], row["camera"], row["box"]) for row in results[:2]] == [
        ("pair.png", "gate", box) for box in boxes
    ]
    assert [row["status"] for row in api.post("/predict", **image, boxes=[])] == ["empty"]
    assert ask(endpoint, "/api/predict", '{"data": 3')[0] == 422

    with pytest.raises(UserError, match=r"pair\.png: bad box"):
        api.post("/examples", name="thirty", images=[image | {"boxes": [boxes[1], [5, 5, 3, 3]]}])
    api.post("/examples", name="thirty", images=[image | {"boxes": boxes[1:]}])
    assert api.post("/predict", **image, boxes=boxes)[1]["label"] == "thirty"
    (taught,) = api.get("/images", id="pair.png")
    assert (taught["box"], taught["camera"], taught["by_person"]) == (boxes[1], "gate", True)
    assert ask(endpoint, f"/api/images/{taught['key']}/frame")[1].startswith(b"\xff\xd8")


def test_other_sites_can_neither_read_nor_edit(api, endpoint):
    for headers in (
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "rebound.example", "Sec_Fetch_Site": "same-origin"},
        {"Host": "127.0.0.1.rebound.example"},
    ):
        assert ask(endpoint, "/api/images/1", **headers)[0] == 403
        assert ask(endpoint, "/api/classes/6/retire", "", **headers)[0] == 403
    assert api.get("/decisions") == []
    status, _, headers = ask(endpoint, "/", Origin=endpoint.url)
    assert status == 200 and "frame-ancestors 'none'" in headers["Content-Security-Policy"]


def test_off_loopback_the_api_needs_a_token_that_is_made_once(model, state, caplog):
    caplog.set_level("INFO", "sptnet")
    settings = StreamSettings(host="0.0.0.0", port=0)
    with reviewing(model, state, settings) as endpoint:
        assert f"/#token={endpoint.token}" in caplog.text
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}):
            assert ask(endpoint, "/api/images/1", **headers)[0] == 401
            assert ask(endpoint, "/api/classes/6/retire", "", **headers)[0] == 401
        assert {ask(endpoint, path)[0] for path in ("/metrics", "/healthz", "/readyz")} == {200}
        assert Client(endpoint).get("/decisions") == []
    with reviewing(model, state, settings) as again:
        assert again.token == endpoint.token and (state / "token").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("uploads", "size"), [(32, 1000), (4, MAX_UPLOAD_BYTES)])
def test_oversized_requests_and_overload_are_refused_at_once(endpoint, uploads, size):
    with start_upload(endpoint, MAX_UPLOAD_BYTES + 1) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert ask(endpoint, "/api/undo", iter([b" " * MAX_JSON_BYTES, b"{}"]))[0] == 413

    picture = toy_world.picture(0, 0)
    with ExitStack() as stack:
        for _ in range(uploads):
            stack.enter_context(start_upload(endpoint, size))
        assert ask(endpoint, "/api/overview")[0] == ask(endpoint, "/healthz")[0] == 200
        status, _, headers = ask(endpoint, "/api/predict", picture)
        assert (status, headers["Retry-After"]) == (503, "1")
    eventually(lambda: ask(endpoint, "/api/predict", picture)[0] == 200)

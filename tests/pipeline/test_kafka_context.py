import json
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
import toy_world
from commands import eventually, run
from https_server import HttpsServer
from toy_frames import frame, write_table

from sptnet.pipeline.kafka.messages import to_message
from sptnet.pipeline.state.labels import current_labels


@pytest.fixture
def web(tmp_path):
    with closing(HttpsServer(tmp_path)) as server:
        yield server


@pytest.fixture
def stream(model, kafka, web, start, tmp_path):
    def start_stream(**options):
        settings = json.loads(kafka.environment["SPTNET_KAFKA_OPTIONS"]) | options
        environment = kafka.environment | web.environment
        environment["SPTNET_KAFKA_OPTIONS"] = json.dumps(settings)
        arguments = ("--state", tmp_path / "state", "--allow-links", f"{web.url}/in")
        return start("stream", model.path, *arguments, environment=environment)

    return start_stream


def labels(tmp_path, count):
    def all_there():
        exists = (tmp_path / "state/state.sqlite").exists()
        rows = [*current_labels(tmp_path / "state", every_source=True)] if exists else []
        return rows if len(rows) >= count else None

    return eventually(all_there)


def test_headers_and_links_reach_results_labels_and_dead_letters(stream, kafka, web, tmp_path):
    data, boxes = frame([1, 2])
    web.routes["/in/a.png"] = web.routes["/out/a.png"] = data
    signed = {
        name: f"{web.url}/{name}.png?X-Amz-Signature=SECRET".encode()
        for name in ("in/a", "in/gone", "out/a")
    }

    def headers(second, given):
        fields = {"camera": "north", "time": f"2026-03-01 04:05:{second:02}", "boxes": given}
        return [(f"sptnet.{name}", str(value).encode()) for name, value in fields.items()]

    service = stream()
    kafka.send(
        [
            (b"boxes", data, headers(0, [*boxes, [9, 9, 3, 3]])),
            (signed["in/a"], signed["in/a"], [*headers(2, boxes), ("url", signed["in/a"])]),
            (b"empty", data, headers(4, [])),
            (b"header", data, headers(5, "[[")),
            (b"gone", signed["in/gone"]),
            (b"outside", signed["out/a"]),
        ]
    )
    rows, link = labels(tmp_path, 9), f"{web.url}/in/a.png"
    assert sorted((row["id"], row["label"] or row["status"]) for row in rows) == [
        *(("boxes", label) for label in ("class-1", "class-2", "rejected")),
        *[("empty", "empty"), ("gone", "rejected"), ("header", "rejected")],
        *[(link, "class-1"), (link, "class-2"), ("outside", "rejected")],
    ]
    assert len({row["scene"] for row in rows if row["camera"]}) == 1
    eventually(lambda: len(kafka.records("dead-letters")) == 4)
    assert service.metric("sptnet_camera_images_total", camera="north") == 4
    service.stop()
    reasons = {r.key: dict(r.headers)["sptnet.reason"] for r in kafka.records("dead-letters")}
    assert reasons.keys() == {b"boxes", b"header", b"gone", b"outside"}
    assert reasons[b"boxes"].startswith(b"1 of 3 boxes, such as [9,9,3,3]: bad box")
    assert not any(path.startswith("/out") for path in web.requests)
    written = [str(kafka.records(name)) for name in ("results", "dead-letters", "observations")]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "state").iterdir())
    assert "SECRET" not in "".join(written) + service.log and b"SECRET" not in stored


def test_a_server_that_is_down_loses_nothing_over_a_stop(stream, kafka, web, tmp_path):
    up, count = threading.Event(), 200  # More than a worker holds at once.
    picture = toy_world.picture(3, 500)
    web.routes["/in/a.png"] = lambda: (200, {}, picture) if up.is_set() else (503, {}, b"")
    link = f"{web.url}/in/a.png".encode()
    kafka.send([(b"%d" % number, picture if number % 9 == 8 else link) for number in range(count)])
    first = stream()
    first.says("Cannot fetch")
    first.stop()
    assert not kafka.records("dead-letters")

    # It waits for longer than the group lets a member go without polling.
    second = stream(max_poll_interval_ms=4000)
    second.says(r"(?s)(Cannot fetch.*){2}")
    up.set()
    assert {row["label"] for row in labels(tmp_path, count)} == {"class-3"}
    assert second.metric("sptnet_images_total") <= count
    assert not kafka.records("dead-letters")


def test_send_gives_a_tables_boxes_cameras_and_links(kafka, tmp_path):
    (tmp_path / "in/north").mkdir(parents=True)
    data, boxes = frame([1, 2], time="2026:03:01 04:05:06")
    (tmp_path / "in/north/a.png").write_bytes(data)
    link = "https://127.0.0.1:1/b.png?sig=SECRET"
    table = write_table(tmp_path / "t.csv", {"north/a.png": boxes, link: boxes[:1]})
    options = ("--metadata", table, "--camera-from", "^(north)/")
    run("send", tmp_path / "in", *options, environment=kafka.environment)
    sent = {
        r.key: r
        for r in eventually(lambda: kafka.records("images")[1:] and kafka.records("images"))
    }
    assert sent[b"https://127.0.0.1:1/b.png"].value == link.encode()
    assert dict(sent[b"north/a.png"].headers) == {
        "sptnet.camera": b"north",
        "sptnet.scene": b"north@2026-03-01T04:05:06",
        "sptnet.time": b"2026-03-01T04:05:06",
        "sptnet.boxes": b"[[1.5,1.5,14.5,14.5],[17.5,1.5,30.5,14.5]]",
    }


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (b"https://host/image?id=5", b"https://host/image?id=5"),
        (b"https://user:SECRET@host/a.png", b"https://host/a.png"),
        (b'{"url": "https://host/a.png?sig=SECRET&se=1"}', b'{"url": "https://host/a.png"}'),
    ],
)
def test_only_signed_urls_are_changed_in_keys_and_headers(given, kept):
    source = {"topic": "images", "partition": 0, "offset": 0, "timestamp": 0}
    message = to_message(
        SimpleNamespace(**source, key=given, value=b"\xff", headers=[("a", given)])
    )
    assert (message.id.encode(), message.headers) == (kept, [("a", kept)])

import logging
import os
import threading
from contextlib import closing

import pytest
from https_server import HttpsServer
from s3_server import serve_s3

from sptnet.formats import fetcher as fetching
from sptnet.formats.datasets import Downloads, list_examples
from sptnet.formats.errors import BadLinkError, UnavailableError, UserError
from sptnet.formats.fetcher import Fetcher
from sptnet.formats.links import AllowList, Link, link_in


@pytest.fixture(autouse=True)
def quick_retries_and_no_credentials(monkeypatch):
    monkeypatch.setattr(fetching, "_FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(fetching, "_LONGEST_PAUSE_SECONDS", 0.002)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def web(tmp_path, monkeypatch):
    with closing(HttpsServer(tmp_path)) as server:
        monkeypatch.setenv("SSL_CERT_FILE", server.environment["SSL_CERT_FILE"])
        yield server


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


@pytest.mark.parametrize(
    "link",
    [
        *("https://a.test/inside/x", "https://a.test.b.test/in/x", "https://a.test@b.test/in/x"),
        *("https://a.test:444/in/x", "http://a.test/in/x", "https://a.test\\@b.test/in/x"),
        *(f"https://a.test/in/{up}x" for up in ("../", "%2e%2E/", "..%2f", "%252e%252e/", "..;/")),
        *("https://a.test/in/..\\x", "https://a.test/in%2Fx", "https://a.test/in/.\t./x"),
        *("s3://bucket-2/in/x", "s3://bucket/in2/x", "s3://bucket/in/../x", "s3://a.test/in/x"),
    ],
)
def test_look_alikes_are_not_allowed(link):
    allowed = AllowList(["https://a.test/in", "s3://bucket/in/"])
    allowed.check(Link("HTTPS://A.test:443/in/a..b.jpg?x=../y"))
    allowed.check(Link("s3://bucket/in/x"))
    with pytest.raises(BadLinkError):
        allowed.check(Link(link))


def test_paths_stay_inside_their_folder(tmp_path):
    write(tmp_path, "in/a", "inside/b")
    (tmp_path / "in/out").symlink_to(tmp_path / "inside")
    os.mkfifo(tmp_path / "in/pipe")
    with Fetcher([str(tmp_path / "in"), str(tmp_path / "away")], patience=0) as fetcher:
        assert fetcher.fetch(Link((tmp_path / "in/a").as_uri())) == b"in/a"
        for name in ("inside/b", "in/../inside/b", "in/out/b", "in/pipe", "in/gone"):
            with pytest.raises(BadLinkError):
                fetcher.fetch(Link(f"{tmp_path}/{name}"))
        with pytest.raises(UnavailableError):
            fetcher.fetch(Link(f"{tmp_path}/away/a"))


def test_a_value_is_a_link_or_an_image():
    assert link_in(b" s3://b/k.jpg\n") == Link("s3://b/k.jpg")
    assert link_in(b"/data/k.jpg") == Link("/data/k.jpg")
    assert not any(map(link_in, (b"", b"\xff\xd8\xff", b"P6\n1 1\n255\n///", b"BM://"[:4])))


def test_a_link_prints_without_secrets_and_keeps_its_identity():
    assert str(Link("https://me:pw@a.test/x?X-Amz-Signature=pw#pw")) == "https://a.test/x"
    one, again, two = (Link(f"https://a.test/x?{q}") for q in ("k=pw&sig=1", "k=pw&sig=2", "k=2"))
    assert str(one) == str(again) != str(two) and "pw" not in repr(one)


def test_nothing_is_fetched_until_it_is_allowed(web):
    with pytest.raises(BadLinkError, match="until their prefix is allowed"):
        Fetcher().fetch(Link(f"{web.url}/a"))
    assert not web.requests


def test_redirects_sizes_and_lasting_failures(web, caplog):
    caplog.set_level(logging.DEBUG)
    web.routes |= {
        "/in/a": b"image",
        "/out": b"private",
        "/in/moved": lambda: (302, {"Location": "a"}, b""),
        "/in/escape": lambda: (302, {"Location": "../out?sig=SECRET"}, b""),
        "/in/loop": lambda: (307, {"Location": "loop"}, b""),
        "/in/big": bytes(101),
        "/in/unsized": lambda: (200, {"Content-Length": None}, bytes(101)),
    }
    names = ("moved", "escape", "loop", "big", "unsized", "gone")
    with Fetcher([f"{web.url}/in"], patience=0, max_bytes=100) as fetcher:
        data, *errors = fetcher.fetch_all(Link(f"{web.url}/in/{n}?sig=SECRET") for n in names)
    assert data == b"image" and not any(path.startswith("/out") for path in web.requests)
    for error, cause in zip(errors, ("outside", "redirects", "100 b", "100 b", "404"), strict=True):
        assert cause in str(error) and "SECRET" not in str(error) + caplog.text


def test_passing_failures_are_retried(web, caplog):
    replies = [(503, {}, b""), (429, {}, b""), (200, {"Content-Length": 9}, b"cut")]
    web.routes["/a"] = iter([*replies, (200, {}, b"whole")]).__next__
    with Fetcher([web.url]) as fetcher:
        assert fetcher.fetch(Link(f"{web.url}/a?sig=SECRET")) == b"whole"
    assert "try again" in caplog.text and "SECRET" not in caplog.text


def test_a_silent_server_is_a_passing_failure(web):
    done = threading.Event()
    web.routes["/a"] = lambda: (done.wait(60) and 200, {}, b"late")
    with Fetcher([web.url], patience=0, timeout=0.2) as fetcher, pytest.raises(UnavailableError):
        fetcher.fetch(Link(f"{web.url}/a"))
    done.set()


def test_one_broken_link_is_given_up_but_an_outage_is_not(web):
    web.routes |= {"/good": b"image", "/bad": lambda: (500, {}, b"")}
    with Fetcher([web.url]) as fetcher:
        fetcher.fetch(Link(f"{web.url}/good"))
        with pytest.raises(BadLinkError, match="while other links work"):
            fetcher.fetch(Link(f"{web.url}/bad"))
        outage = iter(60 * [(500, {}, b"")])
        web.routes["/good"] = web.routes["/bad"] = lambda: next(outage, (200, {}, b"back"))
        assert fetcher.fetch(Link(f"{web.url}/bad")) == b"back"


def test_fetches_overlap_in_order_and_not_far_ahead(web):
    together, drawn = threading.Barrier(4, timeout=60), []

    def links():
        for number in range(12):
            web.routes[f"/{number}"] = lambda n=number: (together.wait() * 0 + 200, {}, bytes([n]))
            drawn.append(number)
            yield Link(f"{web.url}/{number}")

    with Fetcher([web.url], concurrency=4) as fetcher:
        for number, data in enumerate(fetcher.fetch_all(links())):
            assert data == bytes([number]) and len(drawn) <= number + 4
    assert len(drawn) == 12


def test_a_table_of_signed_links_is_downloaded(web, tmp_path):
    web.routes["/a.jpg"] = b"image"
    rows = (f"{name},{web.url}/{name}.jpg?sig=SECRET,fox\n" for name in ("a", "gone"))
    (tmp_path / "t.csv").write_text("id,url,label\n" + "".join(rows))
    with pytest.raises(UserError, match="allowed"):
        list_examples(tmp_path / "t.csv")
    with Fetcher([web.url]) as fetcher:
        (example,) = list_examples(tmp_path / "t.csv", downloads=Downloads(fetcher, tmp_path / "c"))
    assert example.path.read_bytes() == b"image" and example.link == f"{web.url}/a.jpg"
    assert "SECRET" not in repr(example)


@pytest.mark.parametrize("anonymous", [False, True])
def test_s3(anonymous, tmp_path, monkeypatch):
    names = ["cat/b.jpg", "cat/é +%20#?.jpg", "cat-2/a.jpg"]
    clutter = ["cat/b.xmp", "cat/.DS_Store"]
    write(tmp_path / "s3/bucket/set", *names, *clutter)
    write(tmp_path / "s3/bucket/set-2", "dog/a.jpg")
    with serve_s3(tmp_path / "s3", anonymous) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        with Fetcher(["s3://bucket/set"], patience=0) as fetcher:
            listed = fetcher.list(Link("s3://bucket/set/"))
            assert [each.name for each in listed] == names
            assert [*fetcher.fetch_all(each.link for each in listed)] == [*map(str.encode, names)]
            examples = list_examples(
                Link("s3://bucket/set"), downloads=Downloads(fetcher, tmp_path / "copies")
            )
            assert [example.label for example in examples] == ["cat", "cat", "cat-2"]
            with pytest.raises(BadLinkError, match="404"):
                fetcher.fetch(Link("s3://bucket/set/gone.jpg"))
            with pytest.raises(UserError, match="outside"):
                fetcher.list(Link("s3://bucket"))
        if not anonymous:
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
            with Fetcher(["s3://bucket"], patience=0) as fetcher, pytest.raises(UnavailableError):
                fetcher.fetch(listed[0].link)

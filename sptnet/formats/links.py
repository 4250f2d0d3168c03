"""Links to images, and the prefixes below which they may be fetched."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from sptnet.formats.errors import BadLinkError, UserError

MAX_LINK_BYTES = 8192
_URL = re.compile(r"([a-z][a-z0-9+.-]+)://", re.I)
_HOST = re.compile(r"([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?", re.I | re.A)
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_MAX_ENCODINGS = 4
# The parameters of S3, Google Cloud, CloudFront and Azure that change when a link is signed anew.
_SIGNING = re.compile(
    r"(x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|signature|expires|policy"
    r"|key-pair-id|token|sig|s[eprstv]|spr|srt|sip|sk[a-z]+)=.*",
    re.I,
)


@dataclass(frozen=True, repr=False)
class Link:
    """A URL or an absolute path. It prints without its credentials, which only `secret` holds."""

    secret: str

    def __str__(self) -> str:
        """A query becomes a digest of its parameters other than the signature, if it has any."""
        text = self.secret[:MAX_LINK_BYTES].encode(errors="backslashreplace").decode()
        if is_url(text):
            text = re.sub(r"(?<=://)[^/?]*@", "", text, count=1)
            if self.scheme == "s3":  # A password may hold a slash, and a key a question mark.
                text = re.sub(r"(?<=://)[^/]*:[^@]*@", "", text, count=1)
            if self.scheme not in ("s3", "file") or re.search(r"\?.*=", text):
                text, _, query = text.partition("#")[0].partition("?")
                if rest := "&".join(p for p in query.split("&") if not _SIGNING.fullmatch(p)):
                    text += "?" + hashlib.sha256(rest.encode()).hexdigest()[:16]
        return _CONTROL.sub(lambda found: quote(found[0]), text)

    def __repr__(self) -> str:
        return f"Link({str(self)!r})"

    @property
    def scheme(self) -> str:
        return found[1].lower() if (found := _URL.match(self.secret)) else "file"


class Target(NamedTuple):
    """A checked link. What is fetched is built from these parts, never from the link's text."""

    scheme: str
    host: str  # With its port, or a bucket, or "" for a file.
    path: str  # Percent-encoded for HTTPS, an object's key, or a path without symbolic links.
    query: str = ""

    @property
    def segments(self) -> list[str]:
        if self.scheme == "file":
            return list(Path(self.path).parts)
        names = self.path.removeprefix("/").removesuffix("/").split("/")
        if names == [""]:
            return []
        return [unquote(name) for name in names] if self.scheme == "https" else names


class AllowList:
    """URL prefixes and folders. A prefix covers whole names: `a/b` does not cover `a/bc`."""

    def __init__(self, prefixes: Iterable[str]) -> None:
        self._prefixes = []
        for prefix in filter(None, map(str.strip, prefixes)):
            link = Link(prefix if is_url(prefix) else str(Path(prefix).expanduser().absolute()))
            try:
                target = parse_link(link)
                if target.query or "*" in prefix:
                    raise BadLinkError("it has a query or a wildcard")
            except BadLinkError as error:
                raise UserError(f"{link} cannot be an allowed prefix: {error}.") from None
            self._prefixes.append(target)

    def check(self, link: Link) -> tuple[Target, Target]:
        """Return the link's target and the prefix that covers it, or raise `BadLinkError`."""
        if not self._prefixes:
            raise BadLinkError("links are not fetched until their prefix is allowed")
        target = parse_link(link)
        for prefix in self._prefixes:
            names = prefix.segments
            if prefix[:2] == target[:2] and target.segments[: len(names)] == names:
                return target, prefix
        raise BadLinkError("outside the allowed prefixes")


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def link_in(value: bytes) -> Link | None:
    """Return the link that a message's value is, or None. No image format starts as a link does."""
    text = value[: MAX_LINK_BYTES + 1].decode("utf-8-sig", errors="replace").strip().strip('"')
    if is_url(text) or text.startswith("/"):
        return Link(text)
    return None


def parse_link(link: Link) -> Target:
    text = link.secret
    if _CONTROL.search(text):
        raise BadLinkError("a link with control characters")
    if len(text.encode()) > MAX_LINK_BYTES:
        raise BadLinkError(f"a link longer than the limit of {MAX_LINK_BYTES:,} bytes")
    if link.scheme == "file":
        return _parse_path(text)
    if link.scheme not in ("https", "s3"):
        raise BadLinkError("only https://, s3:// and absolute paths are fetched")
    authority = re.split(r"[/?#]", text.partition("://")[2], maxsplit=1)[0]
    if not (host := _HOST.fullmatch(authority)) or int(host[2] or 0) > 65535:
        raise BadLinkError("a link with an invalid host, or with a user name")
    if link.scheme == "s3":
        key = text.partition("://")[2][len(authority) + 1 :]
        _refuse_parents(key)
        return Target("s3", authority, key)
    try:
        url = urlsplit(text)
    except ValueError:
        raise BadLinkError("a link with an invalid host") from None
    _refuse_parents(url.path)
    return Target("https", f"{host[1].lower()}:{int(host[2] or 443)}", url.path or "/", url.query)


def _parse_path(text: str) -> Target:
    path = Path.from_uri(text) if text.startswith("file:///") else Path(text)
    if not path.is_absolute():
        raise BadLinkError("a path must be absolute")
    try:
        return Target("file", "", str(path.resolve()))
    except OSError, ValueError:
        raise BadLinkError("an invalid path") from None


def _refuse_parents(path: str) -> None:
    """Servers differ in how often they decode, and in what they take as a separator."""
    for _ in range(_MAX_ENCODINGS):
        if re.search(r"(^|[/\\])\.\.?[. ]*($|[/\\;?#\0])", path):
            break
        if (decoded := unquote(path)) == path:
            return
        path = decoded
    raise BadLinkError('a link with "." or ".." in its path, plain or encoded')

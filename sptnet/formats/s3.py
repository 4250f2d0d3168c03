"""S3 through obstore. It signs each download for `https.Client`, which follows no redirect."""

import os
import re
from datetime import timedelta
from functools import lru_cache
from typing import Any

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from sptnet.formats.errors import BadLinkError, UnavailableError, UserError
from sptnet.formats.https import Reply

# With none of these sets of variables, obstore would ask the instance metadata service.
_CREDENTIALS = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
_OBJECT_ERRORS = ("AccessDenied", "InvalidObjectState", "KeyTooLongError", "InvalidURI")
_SIGNATURE_LIFE = timedelta(minutes=15)


class S3:
    """The buckets at the endpoint that the environment names. Anonymous without credentials."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timedelta(seconds=timeout)
        self._anonymous = not (
            any(all(map(os.environ.get, names)) for names in _CREDENTIALS)
            or os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"
        )
        self._store = lru_cache(maxsize=None)(self._open)  # Only allowed buckets get here.

    def url(self, bucket: str, key: str) -> str:
        if not key or "" in key.split("/"):
            raise BadLinkError("not an object's key")
        try:
            url = obstore.sign(self._store(bucket), "GET", key, _SIGNATURE_LIFE)
        except (BaseError, ValueError) as error:
            why = type(error).__name__
            raise UnavailableError(f"cannot be signed ({why}): check the AWS_ variables") from None
        return url.partition("?")[0] if self._anonymous else url

    def failure(self, reply: Reply) -> BadLinkError | UnavailableError:
        """Wrong credentials or a wrong region are not the image's fault, so it waits for them."""
        failure = reply.failure()
        is_denied_to_us = reply.code in _OBJECT_ERRORS and not self._anonymous
        if (reply.status == 404 and reply.code != "NoSuchBucket") or is_denied_to_us:
            return failure
        return UnavailableError(f"{failure}{': check the AWS_ variables' * (reply.status < 500)}")

    def list(self, bucket: str, prefix: str) -> dict[str, str]:
        """Map the keys below a prefix to text that changes when their object does."""
        try:
            return {
                item["path"]: f"{item['size']} {item['last_modified'].isoformat()} {item['e_tag']}"
                for page in obstore.list(self._store(bucket), prefix or None, chunk_size=1000)
                for item in page
                # Consoles make a folder by storing an empty object.
                if item["size"] or "." in item["path"].rpartition("/")[2]
            }
        except (BaseError, OSError, ValueError) as error:
            # The error's text may quote credentials.
            code = re.search(r"<Code>(\w{1,40})</Code>", str(error))
            why = code[1] if code else "no valid reply"
            raise UnavailableError(
                f"s3://{bucket}/{prefix} cannot be listed ({why})."
                " Check the link and the AWS_ variables."
            ) from None

    def _open(self, bucket: str) -> S3Store:
        endpoint = next(
            filter(None, map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))), ""
        )
        options: Any = {"timeout": self._timeout, "allow_http": endpoint.startswith("http://")}
        retries: Any = {"max_retries": 3, "retry_timeout": self._timeout}
        # Signing needs some key, even for a URL whose signature is then cut off.
        unsigned = {"skip_signature": True, "access_key_id": "-", "secret_access_key": "-"}
        config: Any = unsigned if self._anonymous else {}
        try:
            return S3Store(bucket, config=config, client_options=options, retry_config=retries)
        except BaseError:
            raise UserError("The AWS_ environment variables are invalid or incomplete.") from None

"""Refusals that the HTTP API tells apart."""

from sptnet.formats.errors import UserError


class NotFoundError(UserError):
    """No such class, image or decision."""


class ConflictError(UserError):
    """The request is well formed, and the classes as they are now do not allow it."""

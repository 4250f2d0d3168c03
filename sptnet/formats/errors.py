"""Errors that the user can fix. The command line prints them as one line."""


class UserError(ValueError):
    """Something is wrong with the input, the settings or the environment."""


class BadImageError(UserError):
    """A file or message is not a picture that can be read."""


class BadLinkError(BadImageError):
    """A link is not allowed, or fails in a way that trying again will not mend."""


class UnavailableError(UserError):
    """A link cannot be fetched for now. Its image is not at fault, and must not be dropped."""

"""Errors that the user can fix. The command line prints them as one line."""


class UserError(ValueError):
    """Something is wrong with the input, the settings or the environment."""


class BadImageError(UserError):
    """A file or message is not a picture that can be read."""

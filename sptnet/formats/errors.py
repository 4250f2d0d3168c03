"""Errors that the user can put right. The command line prints them as one line."""


class UserError(ValueError):
    """Something is wrong with the input, the settings or the surroundings."""


class BadImageError(UserError):
    """A file or message is not a picture that can be read."""

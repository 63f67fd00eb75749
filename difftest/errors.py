"""Errors that the command reports in one line."""


class InputError(ValueError):
    """What the user gave cannot be used. The message names the cause; the command exits with status 2."""

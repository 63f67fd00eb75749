"""Errors that the command reports in one line."""


class InputError(ValueError):
    """What the user gave cannot be used. The message names the cause; the command exits with status 2."""


def reraise(error: InputError) -> None:
    """What a function that can go on after a refusal does with it by default."""
    raise error

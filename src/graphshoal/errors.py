"""Failures that are explained to the user in one message, without a traceback."""


class GraphshoalError(Exception):
    """A run could not go on. The message says why, and what to do."""

    exit_code = 1


class InputError(GraphshoalError, ValueError):
    """Bad input or usage. The message names the file, the place and the fix."""

    exit_code = 2


class InputWarning(UserWarning):
    """A part of the input is not used."""


class InputChangedError(InputError):
    """An input file was written to while a stage read it."""


class DamageError(GraphshoalError):
    """A file in the run folder is not as it was written."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is missing or damaged. `graphshoal resume` on the run folder rebuilds it."


class CollapseError(GraphshoalError):
    """Training gave an embedding that is not finite, or that no longer tells nodes apart."""

"""jm's exceptions."""


class Error(Exception):
    """A failure in libjm or the daemon. `code` is a word such as "invalid" or "no_daemon"."""

    __module__ = "jm"

    def __init__(self, sentence: str, code: str = "invalid") -> None:
        super().__init__(sentence, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class Refusal(Error, ValueError):
    """Of arguments that make no job."""


class BadArgument(Refusal, TypeError):
    """Of an unknown keyword, or an output that is read-only or is no array."""

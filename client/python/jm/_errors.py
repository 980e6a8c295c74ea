"""jm's exceptions."""

_WHY_READ_ONLY = (
    ". So are constants, broadcast views, and device arrays that were shared or sent to another process; "
    "a copy() can be written"
)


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

    def __str__(self) -> str:
        """The daemon knows that a buffer is read-only, but not what made it so."""
        sentence = super().__str__()
        return sentence + _WHY_READ_ONLY if sentence.endswith("is read-only") else sentence


class BadArgument(Refusal, TypeError):
    """Of an unknown keyword, or an output that is read-only or is no array."""

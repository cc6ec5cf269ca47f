"""The errors that users are meant to see: each has a place, a cause and a remedy."""


class Error(Exception):
    """A failure that the user can act on. The command line prints it without a traceback."""

    def __init__(self, cause: str, *, where: str | None = None, remedy: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.where = where
        self.remedy = remedy

    def __str__(self) -> str:
        text = f"{self.where}: {self.cause}" if self.where else self.cause
        return f"{text}\n{self.remedy}" if self.remedy else text


class ModelError(Error):
    """The model cannot be compiled as asked."""


class InputError(Error):
    """An input does not fit the model: its name, shape, type or values."""


class BundleError(Error):
    """A bundle, work folder or database is missing, stale or damaged."""


class DeviceError(Error):
    """There is no adapter, it lacks something that the bundle needs, or the GPU reported a failure."""

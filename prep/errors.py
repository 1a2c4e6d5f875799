"""The ways in which work goes wrong without a bug."""


class PrepError(Exception):
    """Something that the user can put right. The message gives the place, the finding and the remedy."""


class Unusable(PrepError):
    """A sample stops the job. Kernels see no keys, so whoever called the kernel names the sample."""

    def at(self, key: str) -> PrepError:
        return PrepError(f"Can't use {key}: {self}")


class Reject(Exception):
    """One sample can't be used. It is recorded, and the job goes on.

    Rejects are counted by `reason`, so keep it short and the same for all of a kind. Particulars go in `detail`.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

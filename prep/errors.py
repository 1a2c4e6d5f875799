"""The ways in which work goes wrong without a bug."""

from prep.words import printable


class PrepError(Exception):
    """Something that the user can put right. The message gives the place, the finding and the remedy.

    Each argument is one line of it.
    """

    def __str__(self) -> str:
        return printable(*map(str, self.args))


class Unusable(PrepError):
    """A sample stops the job. Kernels see no keys, so whoever called the kernel names the sample."""

    def at(self, key: str) -> PrepError:
        return PrepError(f"Can't use {key}: {self.args[0]}", *self.args[1:])


class DoesNotFit(Unusable):
    """A sample needs wider columns than the first ones did. The job begins again with those."""

    def at(self, key: str) -> PrepError:
        return DoesNotFit(f"{key} {self.args[0]}")


class Reject(Exception):
    """One sample can't be used. It is recorded, and the job goes on.

    Rejects are counted by `reason`, so keep it short and the same for all of a kind. Particulars go in `detail`.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

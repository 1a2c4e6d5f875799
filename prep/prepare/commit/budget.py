"""How many rejects a job may have."""

from collections import Counter
from collections.abc import Sequence

from prep.errors import PrepError
from prep.format.shard import NO_ROWS, Rejected, samples_in
from prep.sources.input import allowed_rejects

_SMALL = 1000
"""A data set of so few samples is judged once all are seen, so that the advice rests on its true count."""


class Budget:
    """The running count for one data set. `share` is None where no sample may be lost, whatever the flags."""

    def __init__(self, total: int, at_random: bool, share: float | None, output: str) -> None:
        """`at_random` says whether each batch is a random sample of the input."""
        self._at_random, self._share, self._output = at_random, share, output
        self.total = total
        self._seen = self.converted = 0
        self._reasons: Counter[str] = Counter()
        self._examples: dict[str, Rejected] = {}

    def add(self, converted: int, rejects: Sequence[Rejected]) -> int:
        """Gives how many samples those are together."""
        self._seen += (count := converted + samples_in(rejects))
        self.converted += converted
        for reject in (own for own in rejects if own.reason != NO_ROWS):
            self._reasons[reject.reason] += 1
            self._examples.setdefault(reject.reason, reject)
        return count

    def close(self) -> None:
        """Check it against the samples that were seen, which are all there are."""
        self.total = self._seen
        self.check()
        if self._seen and not self.converted:
            raise PrepError(f"Your function gave no row for any sample, so nothing was published at {self._output}.")

    def check(self) -> None:
        """Raise once the budget is spent, or a random part of the input shows plainly that it will be."""
        rejects, share = self._reasons.total(), self._share or 0
        allowed = allowed_rejects(share, self.total)
        if self._share is not None and self._seen < self.total <= _SMALL:
            return
        hopeless = self._at_random and rejects > 2 * share * self._seen + 200
        if rejects > allowed or hopeless or rejects == self.total > 0:
            raise PrepError(self._explain(rejects))

    def _explain(self, rejects: int) -> str:
        reasons = "; ".join(
            f"{count:,} {reason} (such as {self._examples[reason].key}{_after_colon(self._examples[reason].detail)})"
            for reason, count in self._reasons.most_common(3)
        )
        seen = f"{self._seen:,}" if self._seen == self.total else f"the first {self._seen:,}"
        if self._share is None:
            remedy = "A lost image would change the score, so fix the input and pass --update."
        elif rejects == self.total:
            remedy = "Check the input."
        else:
            enough = min(1.0, float(f"{1.25 * rejects / self._seen:.2g}"))
            remedy = f"To go on without them, run again with --max-rejects {enough:g}; no work is redone."
            if self._seen < self.total and not self._at_random:
                remedy += " The rest may hold more rejects, and --max-rejects 1 allows any number."
        return (
            f"{rejects:,} of {seen} samples ({rejects / self._seen:.1%}) can't be used, "
            f"so nothing was published at {self._output}: {reasons}. {remedy}"
        )


def _after_colon(detail: str) -> str:
    return f": {detail}" if detail else ""

"""Boosting several samples round by round, until the loss on their held-out rows stops falling."""

from __future__ import annotations

import functools

from id3sql.backends.binned.boosting.in_memory import Workers
from id3sql.core.data.sampling import Sample
from id3sql.core.options import Options
from id3sql.core.progress import Progress
from id3sql.training.boosting.curves import Run, has_converged, mean_losses

_ROUNDS_AT_ONCE = 5  # For a small table's folds, between the threads' meetings.


class RunsInStep:
    """`n_parallel` threads share out the runs."""

    def __init__(
        self, runs: dict[Sample, Run], options: Options, workers: Workers, n_parallel: int, progress: Progress
    ) -> None:
        self.runs, self._options, self._progress = runs, options, progress
        self._workers, self._n_parallel = workers, n_parallel
        self._n_rounds, self._best, self._has_stopped = 0, 1, False

    def boost_to(self, max_rounds: int) -> int:
        """Returns the round of least held-out loss, or else the last. A later call goes on from here."""
        options, runs = self._options, list(self.runs.values())
        # The rule is applied round by round, so how many rounds are added at once changes nothing.
        at_once = _ROUNDS_AT_ONCE if self._n_parallel > 1 else 1
        while self._n_rounds < max_rounds and not self._has_stopped:
            count = min(at_once, max_rounds - self._n_rounds)
            self._workers.map(functools.partial(self._add_rounds, count), self._n_parallel)
            held_out = mean_losses([run.held_out for run in runs])
            may_stop = options.early_stopping and len(held_out) > 0
            for last in range(self._n_rounds + 1, runs[0].n_rounds + 1):
                self._n_rounds = last
                self._best = self._best if may_stop and held_out[self._best] <= held_out[last] else last
                if may_stop and has_converged(held_out[: last + 1], options.learning_rate or 1.0):
                    self._has_stopped = True
                    break
            for run in runs:
                run.forget_all_but(self._best, last)
            detail = f", held-out loss {held_out[last]:.4g}" if len(held_out) else f" of {max_rounds:,}"
            self._progress.show(f"round {last:,}{detail}")
        return self._best

    def _add_rounds(self, count: int, thread: int) -> None:
        for run in list(self.runs.values())[thread :: self._n_parallel]:
            run.add_rounds(count, self._workers)

"""Compile a suite in threads; then, row by row, check every contender and time those that pass."""

import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed

from tqdm import tqdm

from benchmarks import data
from benchmarks.contenders import CONTENDERS, Build, NotInstalledError
from benchmarks.entry import Entry, UnsupportedError
from benchmarks.results import Outcome, Row, Status
from benchmarks.suites import Case
from jax_dotopt.cli import timing
from jax_dotopt.cli.programs import Layer

_logger = logging.getLogger(__name__)
_NOTE_LENGTH = 300
_EXPECTED = {NotInstalledError: Status.NOT_INSTALLED, UnsupportedError: Status.UNSUPPORTED}


class Harness:
    def __init__(self, rounds: int = timing.ROUNDS, rest: float = timing.REST_SECONDS) -> None:
        self._rounds, self._rest = rounds, rest
        self._entries: dict[tuple[str, Layer, int], Future[Entry]] = {}  # shared among suites

    def run(self, suite: str, cases: Sequence[Case]) -> Iterator[Row]:
        # XLA tunes on the GPU as it compiles, so nothing is timed until all of that is over.
        self._compile(suite, cases)
        for case in tqdm(cases, f"{suite}: timing", unit="row"):
            yield Row(suite, case, self._measure(case))

    def _compile(self, suite: str, cases: Sequence[Case]) -> None:
        wanted = [
            (name, CONTENDERS[name].layer(case), case.m)
            for case in cases
            for name in case.contenders
        ]
        # Peers are imported before any thread starts: they add to JAX's configuration.
        builds = {name: _load(name) for name in dict.fromkeys(key[0] for key in wanted)}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            # A failure among these shows again, under a contender's name, when the data is used.
            jobs: list[Future[Entry] | Future[None]] = [
                pool.submit(data.prepare, *row) for row in dict.fromkeys(key[1:] for key in wanted)
            ]
            for key in wanted:
                if key not in self._entries:
                    self._entries[key] = pool.submit(builds[key[0]], *key[1:])
                    jobs.append(self._entries[key])
            for _ in tqdm(as_completed(jobs), f"{suite}: compiling", len(jobs), mininterval=2):
                pass

    def _measure(self, case: Case) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}
        entries, workloads, errors = {}, {}, {}
        for name in case.contenders:
            layer = CONTENDERS[name].layer(case)
            try:
                entry = self._entries[name, layer, case.m].result()
                workload = entry.start()
                timing.warm_up(workload)
                errors[name] = data.check(layer, workload.result()) if entry.computes_dot else None
                entries[name], workloads[name] = entry, workload
            except Exception as error:  # noqa: BLE001 - one contender must not cost the others
                outcomes[name] = _untimed(name, case, error)
        try:
            timings = timing.interleave(workloads, self._rounds, rest_seconds=self._rest)
        except Exception as error:  # noqa: BLE001 - nor one row
            outcomes |= {name: _untimed(name, case, error) for name in workloads}
            timings = {}
        for name, measured in timings.items():
            contender = CONTENDERS[name]
            outcomes[name] = Outcome(
                contender.label,
                Status.TIMED,
                timing=measured,
                error=errors[name],
                baseline=next((other for other in contender.baselines if other in timings), None),
                facts={"dots_per_program": workloads[name].dots, **entries[name].facts},
            )
        return {name: outcomes[name] for name in case.contenders}


def _load(name: str) -> Build:
    try:
        return CONTENDERS[name].load()
    except Exception as error:  # noqa: BLE001 - a peer's import can raise anything
        cause = error

    def fail(_layer: Layer, _m: int) -> Entry:
        raise cause

    return fail


def _untimed(name: str, case: Case, error: Exception) -> Outcome:
    label = CONTENDERS[name].label
    if status := _EXPECTED.get(type(error)):
        return Outcome(label, status, str(error))
    _logger.error("%s failed on %s", name, case, exc_info=error)
    note = " ".join(f"{type(error).__name__}: {error}".split())[:_NOTE_LENGTH]
    return Outcome(label, Status.FAILED, note)

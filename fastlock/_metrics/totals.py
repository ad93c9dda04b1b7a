"""The figures of this process's clients, added up, which do not fall when one of them closes."""

import os
from collections.abc import Sequence
from threading import RLock

from fastlock._core import Session
from fastlock._metrics.snapshot import DEFAULT_GROUP, Figures, no_figures


class Totals:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._mutex = RLock()
        self._groups_of: dict[Session, Sequence[str]] = {}
        self._ended = {DEFAULT_GROUP: no_figures()}

    def include(self, session: Session, groups: Sequence[str]) -> None:
        if session not in self._groups_of and session.is_running:
            with self._mutex:
                self._retire_ended()
                self._groups_of[session] = groups

    def read(self) -> dict[str, Figures]:
        """By metric group."""
        with self._mutex:
            self._retire_ended()
            totals = dict(self._ended)
            for session, groups in list(self._groups_of.items()):
                _add(totals, session, groups)
        return totals

    def _retire_ended(self) -> None:
        for session in [one for one in self._groups_of if not one.is_running]:
            _add(self._ended, session, self._groups_of.pop(session))


def _add(totals: dict[str, Figures], session: Session, groups: Sequence[str]) -> None:
    for group, buffer in zip(groups, session.read_metrics(), strict=True):
        figures = Figures.read(buffer)
        totals[group] = totals[group] + figures if group in totals else figures

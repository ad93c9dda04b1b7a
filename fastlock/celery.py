"""A fresh owner for each Celery task."""

from typing import Any

from celery.signals import task_postrun, task_prerun

from fastlock._core import scope

__all__ = ["scope_tasks"]


def scope_tasks() -> None:
    """From now on no task can re-enter what an earlier one on its thread has left held."""
    task_prerun.connect(_enter)
    task_postrun.connect(_exit)


def _enter(task: Any, **_: object) -> None:
    task.request.fastlock_scope = entered = scope()
    entered.__enter__()


def _exit(task: Any, **_: object) -> None:
    if entered := vars(task.request).pop("fastlock_scope", None):
        entered.__exit__(None, None, None)

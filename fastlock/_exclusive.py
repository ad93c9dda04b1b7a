"""`@client.exclusive`: one run of a function at a time, across all workers."""

import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial, wraps
from string import Formatter
from typing import Any

from fastlock._core import (
    ClientCore,
    Job,
    NamedTarget,
    acquire_job,
    checked_name,
    make_options,
    run_awaited,
    run_blocking,
)
from fastlock._kinds.plain import PLAIN
from fastlock._types import Duration

TEXT_METHODS = ("__format__", "__str__", "__repr__")


def _placeholders(template: str) -> Iterator[str]:
    """The parameter that each begins with."""
    for _, field, format_spec, _ in Formatter().parse(template):
        if field is not None:
            yield re.split(r"[.\[]", field)[0]
            yield from _placeholders(format_spec or "")


class _NameFormatter(Formatter):
    def convert_field(self, value: Any, conversion: str | None) -> Any:
        kind = type(value)
        methods = ("__repr__",) if conversion in ("r", "a") else TEXT_METHODS
        if all(getattr(kind, method) is getattr(object, method) for method in methods):
            raise TypeError(
                f"a {kind.__name__} in a lock name shows only its address in memory, which "
                "excludes nobody: name one of its attributes, as in {user.id}"
            )
        return super().convert_field(value, conversion)


def _refuse_coroutine(result: Any) -> Any:
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(
            "a plain function returned a coroutine, which would run after the release: put "
            "@exclusive directly on the async def"
        )
    return result


def exclusive(
    client: ClientCore,
    template: str,
    wait: Duration | None,
    min_hold: Duration | None,
    max_hold: Duration | None,
    on_busy: Callable[..., Any] | None,
    label: str | None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    if callable(template):
        raise TypeError('exclusive needs a lock name: write @client.exclusive("sync:{user_id}")')
    placeholders = set(_placeholders(checked_name(template)))
    options = partial(make_options, wait=wait, max_hold=max_hold, min_hold=min_hold, label=label)
    options(False)  # Bad arguments fail now.
    if on_busy is not None and not callable(on_busy):
        raise TypeError(f"on_busy must be a function, not {on_busy!r}")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "exclusive cannot guard a generator, which runs after the call has returned: "
                "take the lock inside it"
            )
        signature = inspect.signature(function)
        if unknown := placeholders - signature.parameters.keys():
            raise ValueError(
                f"{{{min(unknown)}}} in {template!r} is not one of the function's parameters "
                f"({', '.join(signature.parameters)}); for a literal brace, double it"
            )
        awaited = inspect.iscoroutinefunction(function)
        if inspect.iscoroutinefunction(on_busy) and not awaited:
            raise TypeError("on_busy can be async only if the function is")

        def attempt(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Job[Any]:
            arguments = signature.bind(*args, **kwargs)
            arguments.apply_defaults()
            name = _NameFormatter().vformat(template, (), arguments.arguments)
            target = NamedTarget(client, name, PLAIN, reentrant=False)
            return acquire_job(target, options(awaited))

        def run_plain(*args: Any, **kwargs: Any) -> Any:
            if hold := run_blocking(attempt(args, kwargs)):
                with hold:
                    return _refuse_coroutine(function(*args, **kwargs))
            return on_busy(*args, **kwargs) if on_busy else None

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            if hold := await run_awaited(attempt(args, kwargs)):
                async with hold:
                    return await function(*args, **kwargs)
            result = on_busy(*args, **kwargs) if on_busy else None
            return await result if inspect.isawaitable(result) else result

        return wraps(function)(run_async if awaited else run_plain)

    return decorate

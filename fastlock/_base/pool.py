"""Long-lived threads for users' functions, which may keep a database connection on each."""

import queue
import signal
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable


class _Work:
    """What the threads share. They do not refer to the pool, so they end when it is dropped."""

    def __init__(self) -> None:
        # Looked up only now, since gevent may have patched it after this module was imported.
        self.calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.mutex = threading.Lock()  # Guards the rest.
        self.thread_count = 0
        self.busy_count = 0  # The threads that are making a call, or have one in `calls`.
        # The calls for which there is no thread. It is empty unless all are busy.
        self.backlog: OrderedDict[Hashable, Callable[[], None]] = OrderedDict()

    def make_calls(self) -> None:
        # The thread that started this one may block it, which subprocesses must not inherit.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPIPE])
        while call := self.calls.get():
            call()
            del call
            with self.mutex:
                if self.backlog:
                    self.calls.put(self.backlog.popitem(last=False)[1])
                else:
                    self.busy_count -= 1
        self.calls.put(None)


class ThreadPool:
    """Up to `limit` daemon threads, or under gevent greenlets. Each call reports its own errors.

    The standard library's pool takes no work once the main thread has ended, and delays the exit.
    """

    def __init__(self, limit: int, name: str) -> None:
        self._limit = limit
        self._name = name
        self._work = _Work()
        weakref.finalize(self, self._work.calls.put, None).atexit = False

    @property
    def has_backlog(self) -> bool:
        return bool(self._work.backlog)

    def submit(self, key: Hashable, call: Callable[[], None]) -> None:
        """`key` must be this call's alone."""
        work = self._work
        with work.mutex:
            if work.busy_count == self._limit:
                work.backlog[key] = call
                return
            if work.busy_count == work.thread_count:
                threading.Thread(target=work.make_calls, name=self._name, daemon=True).start()
                work.thread_count += 1
            work.busy_count += 1
            work.calls.put(call)

    def withdraw(self, key: Hashable) -> None:
        """Drop that call, if it is still waiting for a thread."""
        with self._work.mutex:
            self._work.backlog.pop(key, None)

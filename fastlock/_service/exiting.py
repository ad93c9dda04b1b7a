"""What happens to the running engines as the interpreter exits.

This is imported with the package, so that every exit handler of the program's runs before ours.
One that was registered before that import runs later. It can still lock, though not over TLS.
"""

import atexit

# redis-py imports this, which fails once the main thread has ended. A first client can come later.
import concurrent.futures.thread  # noqa: F401
import os

from fastlock._core import Session

running: set[Session] = set()
has_begun = False


@atexit.register
def _prepare_for_exit() -> None:
    global has_begun
    for session in list(running):
        session.prepare_for_exit()
    has_begun = True


os.register_at_fork(after_in_child=running.clear)

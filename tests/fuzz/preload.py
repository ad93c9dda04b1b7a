"""ci/sanitize installs this as `sitecustomize`.

Every Python process starts again with the sanitizer's runtime loaded first, as the core needs, and
then hides that from its children. So servers, shells and JVMs never get the runtime.
"""

import os
import sys

_runtime = os.environ.get("SANITIZER_RUNTIME")
if _runtime and os.environ.pop("LD_PRELOAD", None) != _runtime:
    arguments = [sys.executable, *sys.orig_argv[1:]]
    os.execve(sys.executable, arguments, os.environ | {"LD_PRELOAD": _runtime})

# The table by which net/ runs each verb, and the handlers that are too small for a file.
# `fill_table`, in the .pyx, says which function serves which step of which verb.

from fastlock._core.engine.types cimport VerbHandlers

# Indexed by Verb. Constant once this module is imported.
cdef VerbHandlers* verb_table() noexcept nogil

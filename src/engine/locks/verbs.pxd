# The table by which net/ runs each verb, and the handlers that are too small for a file.

from fastlock._core.engine.types cimport VerbHandlers

# Indexed by Verb. Constant once this module is imported.
cdef VerbHandlers* verb_table() noexcept nogil

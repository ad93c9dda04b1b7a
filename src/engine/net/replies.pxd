# Matches replies to requests by order, and acts on results and errors.

from fastlock._core.engine.types cimport Connection, Engine

# Act on every whole reply. False if the connection can no longer be trusted.
cdef bint handle_input(Engine* engine, Connection* conn) noexcept nogil

# The driver of blocking calls, and how a real thread waits.

from fastlock._core.runtime.job cimport Job

cpdef refuse_eventlet()

# Advance the job until it has a result, sleeping in between. Any exception abandons it.
cpdef object run_blocking(Job job)

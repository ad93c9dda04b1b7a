from asyncio import _get_running_loop


cdef object running_loop():
    return _get_running_loop()

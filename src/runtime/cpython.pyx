from fastlock._core.base.openssl cimport openssl_find

import os
import sys
from importlib import import_module

cdef dict modules = sys.modules
cdef object asyncio = None, get_running_loop = None, get_current_task = None
cdef object has_openssl = None  # Until it has been looked for.


cdef object running_loop():
    global get_running_loop
    if get_running_loop is None:
        get_running_loop = getattr(modules.get("asyncio"), "_get_running_loop", None)
    return None if get_running_loop is None else get_running_loop()


cdef object asyncio_module():
    global asyncio
    if asyncio is None:
        asyncio = import_module("asyncio")
    return asyncio


cdef object current_task(object loop):
    global get_current_task
    if get_current_task is None:
        get_current_task = asyncio_module().current_task
    return get_current_task(loop)


cdef void* openssl_of(object channel) except? NULL:
    global has_openssl
    module = modules["_ssl"]
    if has_openssl is None:
        path = os.fsencode(getattr(module, "__file__", ""))
        has_openssl = bool(path) and openssl_find(path, module.OPENSSL_VERSION_NUMBER)
    if has_openssl and type(channel) is module._SSLSocket:
        return ssl_pointer(channel, channel.context)
    return NULL

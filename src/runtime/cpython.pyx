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


def calls_openssl_directly():
    """Otherwise TLS goes through the ssl module, which needs the GIL."""
    global has_openssl
    if has_openssl is None:
        module = import_module("_ssl")
        path = os.fsencode(getattr(module, "__file__", ""))
        has_openssl = bool(path) and openssl_find(path, module.OPENSSL_VERSION_NUMBER)
    return has_openssl


cdef void* openssl_of(object channel) except? NULL:
    if calls_openssl_directly() and type(channel) is modules["_ssl"]._SSLSocket:
        return ssl_pointer(channel, channel.context)
    return NULL

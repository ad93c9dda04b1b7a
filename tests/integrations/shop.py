"""A Django and Celery application, whose cache backend comes from the environment."""

import os
import time

import django
from celery import Celery
from django.conf import settings
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path
from django_redis import get_redis_connection

import fastlock.celery
import fastlock.django

BACKEND, URL = os.environ["CACHE_BACKEND"], os.environ["REDIS_URL"]
settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    CACHES={"default": {"BACKEND": BACKEND, "LOCATION": URL, "KEY_PREFIX": "shop"}},
    MIDDLEWARE=["fastlock.django.scope_middleware"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="for tests",
)
django.setup()
app = Celery(broker=URL)
fastlock.celery.scope_tasks()
markers = {role: fastlock.django.get_client().get_lock(role) for role in ("web", "celery")}


@app.task(name="increment")
def increment(role="celery"):
    """The new workers use both ways to lock, and the old ones only know the cache's."""
    store = get_redis_connection()
    for turn in range(6):
        lock = cache.lock("counter", timeout=60, sleep=0.005)
        if turn % 2 and BACKEND.startswith("fastlock"):
            lock = fastlock.django.get_client().get_lock("counter")
        with lock:
            count = int(store.get("counter") or 0)
            time.sleep(0.001)
            store.set("counter", count + 1)
            store.sadd("holders", f"{role} {store.type('shop:1:counter').decode()}")
    store.incr("calls")


@app.task(name="mark")
def mark(role="celery"):
    get_redis_connection().rpush("marks", int(bool(markers[role].try_lock(lease=600))))


def view_of(function, *arguments):
    return lambda request: function(*arguments) or HttpResponse()


urlpatterns = [path("increment", view_of(increment, "web")), path("mark", view_of(mark, "web"))]
application = get_wsgi_application()

"""A Celery application whose main process serves the metrics, as the manual has it."""

import os

from celery import Celery, signals
from prometheus_client import REGISTRY, start_http_server
from redis import Redis

import fastlock
from fastlock.prometheus import Collector

REGISTRY.register(Collector())
client = fastlock.Client(metric_groups=["order"])
store = Redis.from_url(os.environ["FASTLOCK_URL"])
app = Celery(broker=os.environ["FASTLOCK_URL"])


@signals.worker_init.connect
def serve_metrics(**_):
    server, _ = start_http_server(0, "127.0.0.1")
    store.set("port", server.server_port)


@app.task(name="work", bind=True)
@client.exclusive("order:{self.request.id}")
def work(self):
    store.rpush("workers", os.getpid())

"""A WSGI application for the pools in test_prometheus.py."""

import os

from prometheus_client import REGISTRY, generate_latest

import fastlock
from fastlock.prometheus import Collector

REGISTRY.register(Collector())
client = fastlock.Client(metric_groups=["order"])
kept = []


def application(environ, start_response):
    start_response("200 OK", [])
    if environ["PATH_INFO"] == "/metrics":
        return [generate_latest()]
    hold = client.get_lock(f"order:{os.getpid()}").lock()
    if environ["PATH_INFO"] == "/keep":
        kept.append(hold)
    else:
        hold.unlock()
    return [str(os.getpid()).encode()]

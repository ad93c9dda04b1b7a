import asyncio
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import Span, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

import fastlock
from fastlock.opentelemetry import instrument, uninstrument
from fastlock.testing import lose
from tests.support.waiting import wait_until


@pytest.fixture
def sdk():
    exporter, reader, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    meters = MeterProvider([reader])
    instrument(tracers, meters)

    def spans(name="fastlock.acquire"):
        return [span for span in exporter.get_finished_spans() if span.name == name]

    def point(name, **wanted):
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        points = next(one for one in scope.metrics if one.name == f"fastlock.{name}").data
        wanted = {f"fastlock.{key}": value for key, value in wanted.items()}
        return next(one for one in points.data_points if one.attributes == wanted)

    yield SimpleNamespace(tracer=tracers.get_tracer("app"), spans=spans, point=point)
    uninstrument()
    meters.shutdown()


def values_of(spans, attribute):
    return [span.attributes.get(f"fastlock.{attribute}") for span in spans]


def test_an_acquire_is_a_span_under_the_callers(sdk, client, rival, admin):
    interrupt = fastlock.Interrupt()
    interrupt.set()
    admin.set("data", 1)
    with sdk.tracer.start_as_current_span("request") as request, client.get_lock("job"):
        assert rival.get_lock("job").try_lock(wait=0.5) is None
        with pytest.raises(fastlock.LockTimeout):
            rival.get_lock("job").lock(wait=0)
        with pytest.raises(fastlock.Interrupted):
            rival.get_lock("job").lock(interrupt=interrupt)
        with pytest.raises(fastlock.NameInUse):
            rival.get_lock("data").lock()
    spans = sdk.spans()
    assert values_of(spans, "outcome") == ["acquired", "busy", "busy", "cancelled", "failed"]
    assert values_of(spans, "lock.name") == ["job"] * 4 + ["data"]
    assert values_of(spans, "wait")[1] >= 0.04
    assert {span.parent.span_id for span in spans} == {request.get_span_context().span_id}
    assert [span.status.status_code is StatusCode.ERROR for span in spans] == [False] * 4 + [True]
    assert spans[-1].attributes["error.type"] == "NameInUse"


def test_every_way_to_acquire_has_one_span(sdk, client, admin):
    client.get_fair_lock("a").lock()
    client.get_multi_lock("b", "c").lock()
    client.get_striped_lock("d", 8).try_lock_any()
    client.adopt(client.get_semaphore("e", 2).lock().detach(lease=60))
    client.exclusive("f")(print)()
    next(client.lead("g"))
    admin.lock("h", lock_class=fastlock.compat.Lock).acquire()
    fastlock.RedLock("i", [client]).lock()
    client.try_lock_many(["a", "j", "k"])
    assert values_of(sdk.spans(), "lock.kind") == [
        *("fair", "multi", "stripe", "semaphore", "semaphore", "plain", "plain", "plain"),
        *("redlock", "many"),
    ]
    assert set(values_of(sdk.spans(), "outcome")) == {"acquired"}
    assert values_of(sdk.spans(), "tried")[-1] == 3


def test_asyncio_and_its_cancellation(sdk, server, rival):
    async def main():
        async with fastlock.asyncio.Client(server.url) as client:
            with sdk.tracer.start_as_current_span("request") as request:
                async with client.get_lock("free"):
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(client.get_lock("job").lock(), 0.05)
        return request.get_span_context().span_id

    with rival.get_lock("job"):
        request_id = asyncio.run(main())
    assert values_of(sdk.spans()[1:], "outcome") == ["acquired", "cancelled"]
    assert {span.parent.span_id for span in sdk.spans()[1:]} == {request_id}


def test_a_loss_is_an_event_on_the_callers_span(sdk, client, admin):
    with sdk.tracer.start_as_current_span("request") as request:
        lose(client.get_lock("early").lock())
        wait_until(lambda: request.events)  # The supervisor's thread may be the one that adds it.
        with pytest.raises(fastlock.LockLost), client.get_lock("at the release"):
            admin.delete("at the release")
    events = sdk.spans("request")[0].events
    assert {event.name for event in events} == {"fastlock.lock_lost"}
    assert values_of(events, "lock.name") == ["early", "at the release"]
    assert all("key is gone" in reason for reason in values_of(events, "reason"))


def test_a_loss_after_that_span_has_one_of_its_own(sdk, client):
    hold = client.get_lock("job").lock()
    lose(hold)
    (span,) = wait_until(lambda: sdk.spans("fastlock.lock_lost"))
    assert span.parent.span_id == sdk.spans()[0].context.span_id
    assert values_of(span.events, "lock.name") == ["job"]


def test_the_metrics_add_up_and_outlast_their_clients(sdk, server):
    for round_number in (1, 2):
        with fastlock.Client(server.url, metric_groups=["invoice"]) as client:
            client.get_lock("invoice:1").lock().unlock()
            hold = client.get_lock("invoice:2").lock()
            assert sdk.point("locks_held", group="invoice").value == 1
            lose(hold)
        assert sdk.point("locks_held", group="invoice").value == 0
        assert sdk.point("lock_losses", group="invoice", cause="gone").value == round_number
        assert sdk.point("lock_hold_time.count", group="invoice").value == 2 * round_number
    assert sdk.point("lock_acquire_time", group="invoice", outcome="acquired").count == 4
    assert sdk.point("round_trip_time.sum").value > 0


@pytest.mark.logs_failure
@pytest.mark.parametrize("method", ["__init__", "end"])
def test_a_failing_sdk_does_not_fail_the_lock(sdk, client, admin, caplog, monkeypatch, method):
    monkeypatch.setattr(Span, method, None)
    with client.get_lock("job"):
        assert admin.exists("job")
    assert not admin.exists("job") and "could not" in caplog.text


def test_it_can_be_turned_off(sdk, client):
    uninstrument()
    client.get_lock("job").lock().unlock()
    assert sdk.spans() == []

"""An OpenTelemetry span for each public operation, named as the conventions for database clients have it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from opentelemetry import metrics, trace

from langgraph_tigris._io.telemetry import SCOPE, SECONDS

_tracer = trace.get_tracer(SCOPE)
_duration = metrics.get_meter(SCOPE).create_histogram(
    "db.client.operation.duration", "s", "How long an operation took.", explicit_bucket_boundaries_advisory=SECONDS
)


@contextmanager
def span(operation: str, bucket: str, is_current: bool = True) -> Iterator[None]:
    """An iterator's span is not made current, since the caller's own code runs between its items."""
    attributes = {"db.system.name": SCOPE, "db.operation.name": operation, "db.namespace": bucket}
    started, this = (
        time.monotonic(),
        _tracer.start_span(f"{operation} {bucket}", None, trace.SpanKind.CLIENT, attributes),
    )
    try:
        with trace.use_span(this, False, False, False) if is_current else nullcontext():
            yield
    except Exception as error:
        # Only its type. A serializer's message may quote the state.
        attributes["error.type"] = type(error).__qualname__
        this.set_attribute("error.type", attributes["error.type"])
        this.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        this.end()
        _duration.record(time.monotonic() - started, attributes)

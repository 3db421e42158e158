"""The stated limits. The lengths keep the longest key under S3's 1,024 bytes."""

from langgraph_tigris._errors import InvalidArgumentError

THREAD_ID_BYTES = 320
CHECKPOINT_ID_BYTES = 80
PREFIX_BYTES = 200
NAME_BYTES = 100
# About 950 years.
TTL_MINUTES = 500_000_000
VALUE_BYTES = 256 << 20
# Room for the fields around a value, and then for what zstd adds to incompressible bytes.
RECORD_BYTES = VALUE_BYTES + (1 << 20)
OBJECT_BYTES = VALUE_BYTES + (4 << 20)
CHECKPOINT_BYTES = 1 << 30
# A sweep merges a whole namespace in memory.
NAMESPACE_BYTES = 1 << 30
# A put that ends later than this after it looked at the bucket looks again.
DEADLINE_SECONDS = 300
# How long hidden objects wait to be freed. It must be well above the deadline.
GRACE_SECONDS = 3600.0


def check(what: str, size: int, limit: int, advice: str = "Use a shorter one.") -> None:
    if size > limit:
        raise InvalidArgumentError(f"{what} is {size:,} bytes, over the limit of {limit:,}. {advice}")


def check_value(what: str, size: int, limit: int = VALUE_BYTES) -> None:
    check(what, size, limit, "Keep the data in an object of its own and store its key.")


def check_minutes(name: str, minutes: object) -> None:
    if minutes is not None and not (isinstance(minutes, int | float) and 0 < minutes <= TTL_MINUTES):
        raise InvalidArgumentError(f"{name} must be None, or a number of minutes above 0 and up to {TTL_MINUTES:,}.")

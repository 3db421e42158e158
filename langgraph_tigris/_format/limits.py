"""The stated limits. The lengths keep the longest key under S3's 1,024 bytes."""

from langgraph_tigris._errors import InvalidArgumentError

THREAD_ID_BYTES = 320
CHECKPOINT_ID_BYTES = 80
PREFIX_BYTES = 200
NAME_BYTES = 100
VALUE_BYTES = 256 << 20
# Room for the fields around a value, and for what zstd adds to incompressible bytes.
OBJECT_BYTES = VALUE_BYTES + (4 << 20)


def check(what: str, size: int, limit: int, advice: str = "Use a shorter one.") -> None:
    if size > limit:
        raise InvalidArgumentError(f"{what} is {size:,} bytes, over the limit of {limit:,}. {advice}")


def check_value(what: str, size: int, limit: int = VALUE_BYTES) -> None:
    check(what, size, limit, "Keep the data in an object of its own and store its key.")

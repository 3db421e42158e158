"""One error type for each thing that a caller would do about it."""


class TigrisError(Exception):
    """The base of every error that this library raises."""


class InvalidArgumentError(TigrisError, ValueError):
    """An argument is malformed or past a limit. Nothing was changed."""


class ConfigurationError(TigrisError):
    """The bucket, credentials, permissions or installation need mending."""


class EncryptionError(ConfigurationError):
    """An object does not open with the keys at hand, or is not encrypted although it should be."""


class UnavailableError(TigrisError):
    """The bucket did not answer, even after retries. The call is safe to repeat.

    A request gets from 2 to 8 attempts, and after the second none starts once 8 seconds have passed. So a server that
    never answers fails a call after two timeouts. Each attempt at an async upload of over 256 KiB may take two
    timeouts, and one more for each 256 KiB.

    A write also raises this if its process was frozen for so long before sending it that it is no longer safe to send.
    """


class NoSpaceError(UnavailableError):
    """The disk under a folder is full."""


class ConflictError(TigrisError):
    """The call does not fit what is in the bucket now."""


class ThreadBusyError(ConflictError):
    """Another run, or a lock, holds the thread."""


class DamagedObjectError(TigrisError):
    """An object is missing or is not what was written. `object_key` names it."""

    def __init__(self, message: str, object_key: str = "") -> None:
        super().__init__(message)
        self.object_key = object_key


class FormatVersionError(TigrisError):
    """An object was written by a newer release."""


class UnsupportedError(TigrisError, NotImplementedError):
    """This kind of bucket or backend cannot do what was asked."""


class NoBucketError(ConfigurationError):
    """Told apart so that `setup` can create the bucket."""


class MissingObjectError(DamagedObjectError):
    """Told apart from damage because a removal running beside the reader can explain it."""


class LateError(UnavailableError):
    """A write was held back, since what it rests on is too old. Told apart so that its operation can look again."""


class StoppedError(ConflictError):
    """A fence has stopped the run. Told apart so that a write can take back what it has sent."""


# What an object that does not open can raise.
UNREADABLE = (DamagedObjectError, EncryptionError, FormatVersionError)


def damaged(object_key: str, why: str) -> DamagedObjectError:
    return DamagedObjectError(
        f"Object {object_key!r} is damaged: {why}. Restore it from a backup, or run "
        "`langgraph-tigris verify` to see what it affects.",
        object_key,
    )


def missing(object_key: str) -> MissingObjectError:
    return MissingObjectError(
        f"Object {object_key!r} is missing, and a checkpoint needs it. Restore it, check the bucket's lifecycle rules, "
        "and run `langgraph-tigris verify`.",
        object_key,
    )

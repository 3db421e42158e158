"""LangGraph checkpoints, long-term memory and node cache in one Tigris or S3 bucket."""

import importlib
from typing import TYPE_CHECKING, Any

from langgraph_tigris._errors import (
    ConfigurationError,
    ConflictError,
    DamagedObjectError,
    EncryptionError,
    FormatVersionError,
    InvalidArgumentError,
    ThreadBusyError,
    TigrisError,
    UnavailableError,
    UnsupportedError,
)
from langgraph_tigris._reports import (
    Changes,
    EraseReport,
    MigrateReport,
    Problem,
    RekeyReport,
    Replayed,
    Snapshot,
    Step,
    SweepReport,
    ThreadInfo,
    ThreadSummary,
    Turn,
    UpgradeReport,
    VerifyReport,
)

if TYPE_CHECKING:
    from langgraph_tigris._api.bundles import open_graph, open_persistence
    from langgraph_tigris._api.migrating import migrate
    from langgraph_tigris._api.persistence import Persistence
    from langgraph_tigris._api.saver import TigrisSaver
    from langgraph_tigris._api.stores import TigrisCache, TigrisStore
    from langgraph_tigris._format.ciphers import KeyRing
    from langgraph_tigris._io.telemetry import Usage

# Imported on first use, so that the command starts without loading LangGraph.
_LAZY = {
    "migrate": "_api.migrating",
    "open_graph": "_api.bundles",
    "open_persistence": "_api.bundles",
    "Persistence": "_api.persistence",
    "TigrisCache": "_api.stores",
    "TigrisStore": "_api.stores",
    "KeyRing": "_format.ciphers",
    "Usage": "_io.telemetry",
    "TigrisSaver": "_api.saver",
}

__all__ = [
    "Changes",
    "ConfigurationError",
    "ConflictError",
    "DamagedObjectError",
    "EncryptionError",
    "EraseReport",
    "FormatVersionError",
    "InvalidArgumentError",
    "KeyRing",
    "MigrateReport",
    "Persistence",
    "Problem",
    "RekeyReport",
    "Replayed",
    "Snapshot",
    "Step",
    "SweepReport",
    "ThreadBusyError",
    "ThreadInfo",
    "ThreadSummary",
    "TigrisCache",
    "TigrisError",
    "TigrisSaver",
    "TigrisStore",
    "Turn",
    "UnavailableError",
    "UnsupportedError",
    "UpgradeReport",
    "Usage",
    "VerifyReport",
    "migrate",
    "open_graph",
    "open_persistence",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Refusing a migration that would leave something behind, or lay it open, with no error to say so."""

from langgraph_tigris._errors import EncryptionError, InvalidArgumentError
from langgraph_tigris._migrate.ends import End
from langgraph_tigris._migrate.readers import items as old_items
from langgraph_tigris._migrate.readers.checks import TO_DECRYPT, check_source, encrypts


def check(source: End, target: End, with_items: bool, may_decrypt: bool) -> None:
    with source.side.blamed():
        check_source(source.saver, "checkpoints")
        if with_items:
            check_source(source.store, "store")
    if encrypts(source.saver) and not (encrypts(target.saver) or may_decrypt):
        raise EncryptionError(
            f"The source's threads are encrypted, and the target would not encrypt them. {TO_DECRYPT}"
        )
    would_decrypt = encrypts(source.store) and not (encrypts(target.store) or may_decrypt)
    if not with_items or (target.store and not would_decrypt):
        return
    if next(source.side.each(old_items.read(source.store)), None) is None:
        return
    if target.store is None:
        raise InvalidArgumentError(
            "The source has store items, and the target is only a saver. Pass a URL or a bundle as the target, or to "
            "copy only the threads, the source's saver as the source."
        )
    raise EncryptionError(
        "The source's items are encrypted, and the target would hold them in plain text. LangGraph's database stores "
        f"cannot encrypt. {TO_DECRYPT}"
    )

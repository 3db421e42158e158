from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_tigris import KeyRing

OLD, NEW = "o" * 32, "n" * 32


def under(*ring):
    """The options of a saver with these keys, the newest first."""
    return {"serde": EncryptedSerializer(KeyRing(*ring))}

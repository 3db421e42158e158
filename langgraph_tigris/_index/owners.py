"""Whose a thread is. Sending it input makes it yours. Approving a step, or editing its state, makes you a *guest*.

Say that Ann's run pauses, and a manager resumes it with their own user_id. The thread stays in Ann's list, and erasing
the manager does not delete it.
"""

from collections.abc import Iterable
from enum import Enum, auto

from langgraph_tigris._format.activity import field_of, value_hash
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._io.context import RUN_ID, USER_ID


class Act(Enum):
    INPUT = auto()
    RESUME = auto()
    UPDATE = auto()


def tags_for(act: Act, given: Iterable[Tag], owners: set[str]) -> list[Tag]:
    """`owners` has the `value_hash` of each value that the thread has now."""
    return [tag.as_guest() if _is_guest(act, tag, owners) else tag for tag in given]


def _is_guest(act: Act, tag: Tag, owners: set[str]) -> bool:
    value = value_hash(tag.field, tag.digest)
    if act is Act.INPUT or tag.field == RUN_ID or value in owners:
        return False
    has_another = field_of(value) in map(field_of, owners)
    if act is Act.UPDATE:
        # update_state is how a program labels a thread, or changes a field that names no user.
        return tag.field == USER_ID and has_another
    return tag.field == USER_ID or has_another

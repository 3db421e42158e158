"""Seeded values on which filters tend to go wrong, from pools small enough that they often meet."""

import json
from datetime import UTC, date, datetime
from uuid import UUID

ID, DAY, NOON = UUID(int=7), date(2026, 3, 1), datetime(2026, 3, 1, 12, tzinfo=UTC)
JSON_SCALARS = [None, True, False, 0, 1, 1.0, 1.5, -1, 2**53, 2**53 + 1, 2**63, "1", "", "a", "true", "$eq", "é"]
TEXTS = [str(ID), DAY.isoformat(), NOON.isoformat()]
SCALARS = [*JSON_SCALARS, *TEXTS, ID, DAY, NOON]
FIELDS = ["a", "b", 1, "1", "$ref"]


def value(random, scalars=SCALARS, fields=FIELDS, depth=2):
    kind = random.choice([None, None, None, list, tuple, dict]) if depth else None
    if kind is None:
        return random.choice(scalars)
    parts = [value(random, scalars, fields, depth - 1) for _ in range(random.randrange(3))]
    if kind is not dict:
        return kind(parts)
    # JSON cannot hold both 1 and "1".
    return dict({str(field): (field, part) for part in parts for field in [random.choice(fields)]}.values())


def as_json(thing):
    """What a program on PostgreSQL had to store instead."""
    return json.loads(json.dumps(thing, default=lambda each: str(each) if type(each) is UUID else each.isoformat()))

"""The cache forgets exactly what it is told to, and looks at little else."""

import random

from langgraph_tigris._io import sorted_keys
from langgraph_tigris._io.byte_cache import ByteCache


def test_dropping_by_prefix_agrees_with_a_dict(monkeypatch):
    monkeypatch.setattr(sorted_keys, "_RUN", 2)
    rng, cache, model = random.Random(0), ByteCache(1 << 20), {}
    names = ["".join(rng.choices("ab/ ", k=rng.randrange(6))) for _ in range(300)]
    for step in range(2000):
        name, choice = rng.choice(names), rng.random()
        if choice < 0.8:
            cache.set(name, step)
            model[name] = step
        elif choice < 0.9:
            cache.set(name, "too large to keep", cache.limit)
            model.pop(name, None)
        else:
            cache.drop_under(name)
            model = {key: value for key, value in model.items() if not key.startswith(name)}
            assert {key: cache.get(key) for key in names if cache.get(key) is not None} == model
    cache.drop_under("")
    assert cache.size == 0


def test_dropping_a_thread_does_not_look_at_the_others():
    looks = []

    class Key(str):
        def startswith(self, prefix):
            looks.append(self)
            return super().startswith(prefix)

        def __lt__(self, other):
            looks.append(self)
            return super().__lt__(other)

    cache = ByteCache(1 << 30)
    for number in range(5000):
        cache.set(Key(f"threads/{number % 1000}/root/{number}"), number)
    looks.clear()
    cache.drop_under("threads/500/")
    assert len(looks) < 100
    assert (cache.get("threads/500/root/500"), cache.get("threads/501/root/501")) == (None, 501)

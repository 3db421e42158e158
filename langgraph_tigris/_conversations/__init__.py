"""A thread as people think of it: its turns, their words, an export of them, and what a replay needs."""

"""Opening PostgreSQL, SQLite, Redis and MongoDB."""

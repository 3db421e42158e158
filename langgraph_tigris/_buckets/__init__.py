"""The kinds of bucket, and the driver that runs operations on them. All I/O is here."""

"""The classes that users call. They open a connection and hand operations to its driver."""

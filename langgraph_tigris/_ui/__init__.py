"""The viewer: pages that show a bucket in a browser. It writes nothing, and holds no storage logic."""

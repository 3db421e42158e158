"""What we know of a graph's runs, and of LangGraph's internals."""

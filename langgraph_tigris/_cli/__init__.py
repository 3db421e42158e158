"""The `langgraph-tigris` command. Commands import LangGraph when they run, so that --help is quick."""

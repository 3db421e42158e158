from langgraph_tigris._cli.main import main

main()

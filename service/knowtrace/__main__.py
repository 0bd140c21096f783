from knowtrace.cli import main

main()

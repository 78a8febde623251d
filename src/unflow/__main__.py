from unflow.cli import main

main()

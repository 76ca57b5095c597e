from warmrank.cli import main

main()

from memobeam.cli import main

main()

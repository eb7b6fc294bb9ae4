from interfraction.cli import main

main()

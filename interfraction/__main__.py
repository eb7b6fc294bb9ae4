"""`python -m interfraction` runs the command."""

from interfraction.cli import main

main()

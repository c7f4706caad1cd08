"""`python -m apex` is the `apex` command."""

from apex.cli.main import main

main()

"""`python -m modelmake`."""

from modelmake.cli import main

main()

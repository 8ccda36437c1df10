"""The releases that modelmake's tests have passed on. `make test-torch` tries another release of torch."""

from packaging.specifiers import SpecifierSet

PYTHONS = SpecifierSet(">=3.11,<3.14")
TORCH = ("2.9.1", "2.13.0", "2.16.0")

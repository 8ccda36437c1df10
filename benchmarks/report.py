"""Write the saved results into docs/benchmarks.md and its chart: `python -m benchmarks.report`."""

import argparse
import re
import sys
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.harness import REPOSITORY
from benchmarks.results import Results
from benchmarks.tables import TABLES

PUBLISHED = REPOSITORY / "benchmarks/results.json"


def write(results: Results, page: Path) -> None:
    """What stands between `<!-- NAME -->` and `<!-- /NAME -->` is replaced."""
    blocks = {name: table(results) for name, table in TABLES.items()}
    if svg := chart(results):
        (picture := page.with_suffix(".svg")).write_text(svg)
        blocks["pipeline"] = f"![The table below, as bars]({picture.name})\n\n{blocks['pipeline']}"
    text = page.read_text()
    for name, block in blocks.items():
        if not (place := re.search(f"<!-- {name} -->(.*)<!-- /{name} -->", text, re.DOTALL)):
            sys.exit(f"error: {page} lacks the lines <!-- {name} --> and <!-- /{name} -->")
        text = f"{text[: place.start(1)]}\n{block}\n\n{text[place.end(1) :]}"
    page.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=PUBLISHED)
    parser.add_argument("--page", type=Path, default=REPOSITORY / "docs/benchmarks.md")
    options = parser.parse_args()
    if not options.results.exists():
        sys.exit(f"error: there is no {options.results}. Run `python -m benchmarks` first.")
    write(Results(options.results), options.page)


if __name__ == "__main__":
    main()

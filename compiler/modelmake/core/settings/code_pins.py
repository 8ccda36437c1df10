"""The pin of the code that a model takes from other repositories.

Which repositories those are is known only once the model's config has been read, but a pin must be declared
before that. So it is named after the model, and lists a commit for each repository. Most models need none:
their pin is `EMPTY`, which is in no lock file or manifest.
"""

from collections.abc import Mapping

PREFIX = "code of "
EMPTY = "none"


def parse(pin: str | None) -> dict[str, str]:
    """The commits in a pin, by repository."""
    entries = (entry.strip().partition(" ") for entry in (pin or "").split(","))
    return {repository: commit for commit, _, repository in entries if repository}


def render(commits: Mapping[str, str]) -> str:
    return ", ".join(f"{commit} {repository}" for repository, commit in sorted(commits.items())) or EMPTY

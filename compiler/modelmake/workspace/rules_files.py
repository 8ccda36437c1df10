"""Runs a project's rules files."""

import os
import sys
from contextlib import chdir, redirect_stdout
from typing import TYPE_CHECKING

from modelmake.core.base.errors import UsageError
from modelmake.core.tracking.importer import Importer
from modelmake.rules.base.rule import ProjectScope, current_scope

if TYPE_CHECKING:
    from modelmake.core.tracking.tracker import Tracker


def run_rules(scope: ProjectScope, tracker: "Tracker | None" = None) -> None:
    """Run the rules files of a project. A `tracker` is told what they read."""
    folder = scope.root / scope.project
    names = sorted(
        name
        for name in os.listdir(folder / "rules")
        if name.lower().endswith(".py") and not name.startswith((".", "_"))
    )
    if tracker:
        from modelmake.core.tracking.hooks import hooked

        importer, importing = tracker.importer, hooked(tracker)
    else:
        importer = Importer(scope.root, scope.project, locator=scope.locator)
        importing = importer.installed()
    token = current_scope.set(scope)
    try:
        # Standard output is kept for the command's own result.
        with chdir(folder), redirect_stdout(sys.stderr), importing:
            for name in names:
                importer.import_file(str(folder / "rules" / name))
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        from modelmake.core.worker.error_messages import describe

        raise UsageError(describe(error, scope.root)) from error
    finally:
        current_scope.reset(token)

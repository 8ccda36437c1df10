"""Runs a project's rules files."""

import os
import sys
from contextlib import chdir, redirect_stdout

from modelmake.core.base.errors import UsageError
from modelmake.core.tracking.importer import Importer, ImportWatcher
from modelmake.rules.base.rule import ProjectScope, current_scope


def run_rules(scope: ProjectScope, watcher: ImportWatcher | None = None) -> None:
    folder = scope.root / scope.project
    names = sorted(
        name
        for name in os.listdir(folder / "rules")
        if name.lower().endswith(".py") and not name.startswith((".", "_"))
    )
    importer = Importer(scope.root, scope.project, watcher, scope.locator)
    token = current_scope.set(scope)
    try:
        # Standard output is kept for the command's own result.
        with chdir(folder), redirect_stdout(sys.stderr), importer.installed():
            for name in names:
                importer.import_file(str(folder / "rules" / name))
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        from modelmake.core.worker.error_messages import describe

        raise UsageError(describe(error, scope.root)) from error
    finally:
        current_scope.reset(token)

"""Orphans: the outputs in the build folder whose target is no longer declared."""

import os
from collections.abc import Iterator

from modelmake.core.build.output_folders import OutputFolders
from modelmake.core.inputs.outputs import STATE_FOLDER
from modelmake.workspace.projects import upward
from modelmake.workspace.targets import Targets


def orphans(targets: Targets, outputs: OutputFolders) -> list[str]:
    """The orphans of the projects that have been loaded, and those of the projects beside them that are gone.

    Every build asks. So this only lists the projects' folders, and never walks one that is not ours.
    """
    folders = {folder for project in targets.loaded for folder in upward(project)}
    return sorted(name for folder in folders for name in _orphans_in(folder, targets, outputs))


def _orphans_in(folder: str, targets: Targets, outputs: OutputFolders) -> Iterator[str]:
    projects, prefix = targets.projects, "" if folder == "." else f"{folder}/"
    try:
        entries = os.listdir(outputs.folder(folder))
    except OSError:
        return
    for name in (prefix + entry for entry in entries):
        if name in targets.declared or name == STATE_FOLDER:
            continue
        if outputs.is_removable(name):
            if folder in targets.loaded or folder not in projects.all:
                yield name
        elif not projects.inside(name):
            yield from filter(outputs.is_removable, outputs.written_below(name))

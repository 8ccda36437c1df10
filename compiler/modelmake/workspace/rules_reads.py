"""What each project's rules files read, since a list of models in a YAML file declares targets too.

A build has no need of this, since it runs the rules files anew. `affected` and `watch` do.
"""

from modelmake.core.tracking.reported_reads import ReportedReads
from modelmake.core.tracking.tracker import Tracker
from modelmake.workspace.workspace import Workspace


def track_rules(workspace: Workspace) -> dict[str, ReportedReads]:
    """Track the rules files that run from now on. The dict gains each project as it is loaded."""
    reads: dict[str, ReportedReads] = {}

    def tracker_for(project: str) -> Tracker:
        reads[project] = ReportedReads()
        tracker = Tracker(workspace.root, project, workspace.context.build_folder, reads[project].receive)
        tracker.counts_every_caller = True
        return tracker

    workspace.targets.tracker_for = tracker_for
    return reads

"""The steps of a build, or of its dry run, from the first look at its targets to its result."""

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.build import scheduler
from modelmake.core.build.build import Build
from modelmake.core.graph.results import BuildResult
from modelmake.workspace import last_build, preflight


def run_build(build: Build) -> BuildResult:
    """Bring a build's targets up to date, and save how that went for `compile report`."""
    if build.options.dry_run:
        return _dry_run(build)
    asked = {target.name for target in build.statuses.asked}
    try:
        build.skip_fresh()
        preflight.check_all(build)
        scheduler.run(build)
    except (KeyboardInterrupt, ModelmakeError) as error:
        last_build.save(build, build.result(str(error) or "interrupted"), asked)
        raise
    last_build.save(build, result := build.result(), asked)
    return result


def _dry_run(build: Build) -> BuildResult:
    from modelmake.core.queries.dry_run import dry_run

    build.skip_fresh()
    preflight.check_all(build)
    results = {name: plan.result for name, plan in dry_run(build).items()}
    build.upload()
    return BuildResult(results, build.error, build.context.root)

"""Send all that plans need to Azure: their data assets, inputs, code and environments."""

from collections.abc import Sequence
from pathlib import Path

from jobs.azure._service.prefetch import Lookup, prefetch
from jobs.azure._service.workspace import Workspace
from jobs.azure._submit.assets import Staging
from jobs.azure._submit.uploads import Uploader
from jobs.data.assets import Assets
from jobs.plan.plan import AnyPlan
from jobs.progress import Progress


def send_files(
    workspace: Workspace,
    plans: Sequence[AnyPlan],
    assets: Assets,
    home: Path,
    progress: Progress,
    other_lookups: Sequence[Lookup] = (),
) -> list[AnyPlan]:
    """Upload the plans' files that Azure lacks, and return the plans with their Azure paths."""
    jobs = [each for plan in plans for each in plan.all_jobs.values()]
    uploader = Uploader(workspace, progress)
    used = {str(asset): asset for each in jobs for _, asset in assets.used_by(each.job)}
    stagings = [Staging(workspace, asset, thorough=False) for asset in used.values()]
    lookups = [lookup for staging in stagings for lookup in staging.lookups()]
    prefetch([*lookups, *uploader.lookups(jobs), *other_lookups])
    for staging in stagings:
        staging.stage(home, progress)
    return [plan.map_jobs(lambda _, each: uploader.upload(each)) for plan in plans]

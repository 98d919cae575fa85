"""The classes that `amlstack` exports, gathered from where they are defined."""

from amlstack._client import Client as Client
from amlstack._options import JobOptions as JobOptions
from amlstack._options import SubmitOptions as SubmitOptions
from amlstack._registering import RegisteredModel as RegisteredModel
from amlstack._results import BuiltImage as BuiltImage
from amlstack._results import CheckResult as CheckResult
from amlstack._results import Diagnosis as Diagnosis
from amlstack._results import DryRun as DryRun
from amlstack._results import PushedAsset as PushedAsset
from amlstack._secrets import Secret as Secret
from amlstack._submitting import UnconfirmedJobError as UnconfirmedJobError
from amlstack._verify.outcomes import Outcome as Outcome
from amlstack._verify.outcomes import Verdict as Verdict
from amlstack._verify.outcomes import Verification as Verification
from jobs.backend import BuildFailure as BuildFailure
from jobs.backend import Failure as Failure
from jobs.backend import MetricPoint as MetricPoint
from jobs.backend import Run as Run
from jobs.backend import Status as Status
from jobs.backend import UnreachableError as UnreachableError
from jobs.comparison import Comparison as Comparison
from jobs.findings import Finding as Finding
from jobs.findings import Level as Level
from jobs.findings import RefusedError as RefusedError
from jobs.plan.plan import Versions as Versions
from jobs.progress import Progress as Progress

"""Make MLflow load faster in a process of our own. A user's process is never changed so."""

import sys
import warnings
from typing import Any

from jobs._garbage import collect_garbage_less_often


def speed_up_mlflow_import(*also_unused: str) -> None:
    """Keep MLflow from loading the packages that we never use, and collect garbage less often.

    Importing MLflow is most of a short job's time, and those packages are half of that.
    `mlflow.genai` is slow too, but the database's store needs it.
    """
    collect_garbage_less_often()
    absent: dict[str, Any] = dict.fromkeys(["azureml", "pandas", *also_unused])
    sys.modules.update(absent)  # None there makes an import fail.
    warnings.filterwarnings("ignore", message=".*azureml")

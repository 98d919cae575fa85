"""Load what a tracking server loads, in the process that `tracking_servers` forks."""

import importlib

from jobs.local._tracking.loading import speed_up_mlflow_import

speed_up_mlflow_import("numpy", "pyarrow")
importlib.import_module("jobs.local._tracking.handlers")

"""The MLflow runs of local jobs.

As on Azure, a job logs over HTTP with a token, so its own MLflow may be of any version.

    the job's MLflow -> server -> handlers -> HOME/mlflow/mlflow.db and HOME/mlflow/artifacts/

- `runs` opens and closes a job's run. It runs in the supervisor, and reaches the server through
  `connection`, so that no supervisor has to load MLflow.
- `server` is a process of its own, one for a job with all its steps and trials. It checks tokens,
  passes requests to MLflow's `handlers`, and notes what is past Azure ML's `limits`. `locations`
  keeps this machine's paths out of the replies.
- `client` opens the `database` through MLflow, without a server. `models` keeps the files of the
  registered models beside it. `metrics` reads it without MLflow, for `show` and a sweep's policy.
- `removal` removes the runs of jobs that are deleted.
- `loading` shortens MLflow's import.
"""

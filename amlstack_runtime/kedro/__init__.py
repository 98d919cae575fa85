"""The code that runs inside a Kedro project, to describe its pipeline or to run one step."""

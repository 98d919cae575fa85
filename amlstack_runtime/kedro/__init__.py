"""What runs inside a Kedro project, and so needs Kedro: the survey of it, and each step."""

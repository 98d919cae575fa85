"""Load a Kedro project as an ordinary pipeline. Kedro is imported only in a child process."""

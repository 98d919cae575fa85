"""A Kedro project as an ordinary pipeline. Kedro itself is loaded only in a child process."""

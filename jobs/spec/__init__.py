"""Read Azure ML's CLI v2 job files into typed jobs, with a line number for every mistake."""

from jobs.cli.main import run

run()

"""An isolated node has none of the shell's variables but the job's secrets."""

import pytest

from tests.project import read


@pytest.mark.slow
def test_each_mpi_rank_of_a_step_gets_a_secret_masked(enclosed, local):
    local.write(
        "job.yml",
        """
        jobs:
          only:
            command: echo $KEY ${#KEY} ${OTHER-unset} $OMPI_COMM_WORLD_RANK$PMI_RANK
            environment: {image: python}
            distribution: {type: mpi, process_count_per_instance: 1}
        """,
    )

    run = enclosed.submit("--nodes", 2, "--secret", "KEY", env={"KEY": "hunter2", "OTHER": "1"})

    assert read(run["children"]["only"], "user_logs/std_log_process_1.txt") == "*** 7 unset 1\n"

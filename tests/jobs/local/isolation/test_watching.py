"""What the watch adds to isolation, where a mistake wouldn't make the job fail."""

import pytest


@pytest.mark.slow
def test_a_result_that_any_program_leaves_on_a_node_is_named(enclosed, local, tmp_path):
    local.write("save.awk", 'BEGIN { print "weights" > (ENVIRON["HOME"] "/final.pt") }')
    local.job(
        """
        code: .
        command: |
          awk -f save.awk && cd && mkdir -p .config /tmp/work
          echo a | tee .config/tool /tmp/work/a gone && rm gone
        """
    )

    (warning,) = enclosed.submit(env={"HOME": str(tmp_path)})["warnings"]

    assert warning.startswith(f"The job writes {tmp_path}/final.pt, which on Azure is lost")

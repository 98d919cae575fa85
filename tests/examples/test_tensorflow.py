import json

from tests.project import REPOSITORY, read

EXAMPLE = REPOSITORY / "examples" / "tensorflow"


def test_two_workers_train_a_model_that_the_next_step_loads(rehearse, assert_trained_together):
    steps = rehearse(EXAMPLE / "conda.yml", EXAMPLE / "pipeline.yml")["children"]
    assert_trained_together(steps["train"], images=6000)
    scores = json.loads(read(steps["evaluate"], "named-outputs/scores/scores.json"))
    assert scores["images"] == 1000
    assert scores["accuracy"] > 0.7

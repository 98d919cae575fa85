import numpy as np

from tests.project import REPOSITORY, read

EXAMPLE = REPOSITORY / "examples" / "mxnet"
FILES = EXAMPLE / "conda.yml", EXAMPLE / "job.yml"


def test_two_workers_train_through_a_scheduler_and_a_server(rehearse, assert_trained_together):
    run = rehearse(*FILES)
    assert_trained_together(run, images=6000 // 128 * 128)
    for rank, role in enumerate(["scheduler", "server", "worker", "worker"]):
        assert f"rank {rank} is a {role}\n" in read(run, f"user_logs/std_log_process_{rank}.txt")
    assert "resnetv10_stage4" in read(run, "outputs/resnet18-symbol.json")


def test_it_reads_files_in_cifars_format(local, rehearse, assert_trained_together):
    random = np.random.default_rng(0)
    for batch in (1, 2):
        labels = random.integers(3, size=240)
        planes = random.integers(100, size=(240, 3, 1024))
        planes[np.arange(240), labels] += 150  # each class has its colour
        records = np.column_stack([labels, planes.reshape(240, -1)]).astype("uint8")
        local.write(f"my cifar/cifar-10-batches-bin/data_batch_{batch}.bin", records.tobytes())
    settings = ["inputs.data.path=my cifar", "inputs.batch_size=16", "inputs.lr=0.002"]
    assert_trained_together(rehearse(*FILES, "--set", *settings), images=480)

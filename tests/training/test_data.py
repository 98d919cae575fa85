import pickle
import shutil

import pytest
import torch

from amlstack_runtime import Topology
from tests.images import write_images
from tests.project import REPOSITORY
from training.data.folders import read_folders
from training.data.loading import ImageDataset, read_splits
from training.data.shards import read_shards, write_shards
from training.data.transforms import make_transform
from training.errors import TrainingError
from training.model import create_model
from training.trainer import ClassifierTrainer


def read(folder, seed=0):
    return read_splits(folder, 0.2, seed)


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train", "val"),
        ("seg_train", "Test Set"),
        ("train", "valid"),
        ("train", "test"),
        ("wrap/Train", "wrap/VALIDATION"),
    ],
)
def test_the_folders_own_split_is_used(tmp_path, train, val):
    write_images(tmp_path / train, 9)
    write_images(tmp_path / val, 4)
    for clutter in (
        ".DS_Store",
        "__MACOSX/a/._0.jpg",
        f"{train}/red/._0.jpg",
        f"{train}/red/a.csv",
    ):
        (tmp_path / clutter).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / clutter).touch()
    splits = read(tmp_path)
    assert splits.classes == ["blue", "green", "red"]
    assert (len(splits.train.names), len(splits.val.names)) == (9, 4)


def test_one_folder_is_split_by_seed_and_class(tmp_path):
    write_images(tmp_path, 60, classes=("bus", "test", "train"))
    splits = read(tmp_path)
    assert sorted(splits.val.labels) == ["bus"] * 4 + ["test"] * 4 + ["train"] * 4
    assert len({*splits.train.names, *splits.val.names}) == 60 == len(splits.train.names) + 12
    assert read(tmp_path).val.names == splits.val.names != read(tmp_path, seed=1).val.names


def test_an_unlabelled_test_folder_is_not_used_for_validation(tmp_path):
    write_images(tmp_path / "train", 15)
    shutil.copytree(tmp_path / "train/red", tmp_path / "test")
    assert [name[:6] for name in read(tmp_path).val.names] == ["train/"] * 3


def test_a_class_that_validation_lacks_shifts_no_label(tmp_path):
    write_images(tmp_path / "train", 6)
    write_images(tmp_path / "val", 1, classes=["red"])
    splits = read(tmp_path)
    image, label = ImageDataset(
        splits.val, splits.classes, make_transform(16, "none", train=False)
    )[0, 0]
    assert (image.shape, label) == ((16, 16, 3), 2)


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda root: [write_images(root / name, 9) for name in "ab"], "either level"),
        (lambda root: None, "no class folders"),
        (lambda root: write_images(root, 5, classes=["red"]), "only the class red"),
        (lambda root: write_images(root, 3), "too few images"),
        (lambda root: (write_images(root, 9), (root / "empty").mkdir()), "empty has no images"),
        (
            lambda root: (write_images(root / "train", 9), write_images(root / "val", 1, ["Red"])),
            "training lacks: Red",
        ),
        (lambda root: (root / "shards.json").write_text('{"format_version": 2}'), "Upgrade"),
        (lambda root: (root / "shards.json").write_text("{"), "damaged"),
    ],
)
def test_unusable_data_gets_a_message(tmp_path, prepare, message):
    prepare(tmp_path)
    with pytest.raises(TrainingError, match=message):
        read(tmp_path)


def test_shards_hold_what_the_folders_hold(tmp_path):
    write_images(tmp_path / "folders", 30)
    folders = read(tmp_path / "folders", seed=7)
    write_shards(read_folders(tmp_path / "folders"), tmp_path / "packed", shard_bytes=5000)
    assert len(list(tmp_path.glob("packed/train-*.arrow"))) > 2
    packed = pickle.loads(pickle.dumps(read(tmp_path / "packed", seed=7)))
    for ours, theirs in ((packed.train, folders.train), (packed.val, folders.val)):
        assert (ours.names, ours.labels) == (theirs.names, theirs.labels)
        assert all(ours.read(index) == theirs.read(index) for index in range(len(ours.names)))


def test_the_shipped_slice_is_small_and_licensed():
    folder = REPOSITORY / "jobs/builtin/fashion-mnist"
    assert sum(file.stat().st_size for file in folder.iterdir()) < 4 * 10**6
    assert "Zalando" in (folder / "LICENSE").read_text()
    assert len(read(folder).classes) == 10


def test_fewer_images_than_the_ranks_need_is_a_message(tmp_path):
    write_images(tmp_path, 9)
    splits = read(tmp_path)
    images = ImageDataset(splits.train, splits.classes, make_transform(16, "none", train=False))
    model = torch.nn.Linear(1, 1)
    trainer = ClassifierTrainer(
        model, None, Topology(0, 8), strategy="ddp", precision="no", seed=0, workers=0
    )
    with pytest.raises(TrainingError, match="6 training images are too few for 8 processes"):
        trainer.fit(images, images, epochs=1, batch_size=1, peak_lr=1)


def test_a_transformer_is_built_for_the_image_size():
    assert create_model("test_vit", 3, image_size=32).patch_embed.img_size == (32, 32)


def test_a_shard_of_several_batches_keeps_every_image_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr("training.data.shards._BATCH_BYTES", 1)
    write_images(tmp_path / "images", 10)
    loose = read_folders(tmp_path / "images")
    write_shards(loose, tmp_path / "packed", shard_bytes=4)
    packed = read_shards(tmp_path / "packed").train
    assert len(list((tmp_path / "packed").glob("*.arrow"))) == 3
    assert [packed.read(n) for n in range(10)] == [loose.train.read(n) for n in range(10)]

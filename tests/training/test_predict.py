"""The predict job and the MLflow model label any image as the trainer's validation does."""

import base64
import csv
import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations
from PIL import ExifTags, Image

from tests.images import COLOURS, write_images
from training._mlflow_model import add_mlflow_model
from training.data.folders import read_folders
from training.data.shards import write_shards
from training.data.transforms import preprocessing
from training.errors import TrainingError
from training.model import create_model, save_model
from training.predict import predict

WITHOUT_AMLSTACK = """
import json, pathlib, sys
sys.modules.update(dict.fromkeys(["amlstack", "amlstack_runtime", "jobs", "training"]))
import mlflow.pyfunc
model, *files = sys.argv[1:]
images = {"image": [pathlib.Path(file).read_bytes() for file in files]}
print(json.dumps(mlflow.pyfunc.load_model(model).predict(images).values.tolist()))
"""


def rows(file):
    with Path(file).open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def write_messy_images(folder):
    """Write six images of each class, which give other pixels if they are decoded carelessly."""
    for number, (label, colour) in enumerate(COLOURS.items()):
        (folder / label / "deep").mkdir(parents=True)
        pixels = np.random.default_rng(number).integers(0, 56, (32, 48, 3)) + colour
        pixels[:12] //= 4
        image = Image.fromarray(pixels.astype(np.uint8))
        turned = Image.Exif()
        turned[ExifTags.Base.Orientation] = 6
        image.save(folder / label / "turned é.JPG", exif=turned)
        image.convert("CMYK").save(folder / label / "deep/print, 2.jpeg")
        image.convert("P").save(folder / label / "palette.gif", transparency=0)
        image.resize((5, 9)).save(folder / label / "a;=1+1.webp")
        Image.fromarray(pixels[..., 0].astype(np.uint16) * 257).save(folder / label / "16.png")
        image.putalpha(Image.linear_gradient("L").resize(image.size))
        image.save(folder / label / "clear.png")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A transformer with random weights, whose confidence differs from image to image."""
    folder = tmp_path_factory.mktemp("saved")
    torch.manual_seed(0)
    model = create_model("test_vit", 3, 32)
    save_model(model, "test_vit", sorted(COLOURS), preprocessing(32, "crop-flip"), folder / "model")
    assert add_mlflow_model(folder / "model")
    write_images(folder / "photos", 7)
    return folder


@pytest.fixture
def run(saved, tmp_path, monkeypatch, caplog):
    """Runs `predict` in a copy of the saved folder, and returns the rows of predictions.csv."""
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "training")

    def run(data="photos", model="model"):
        with mock.patch.dict(os.environ):
            predict(Path(model), Path(data), Path("outputs"), batch_size=3)
        return rows("outputs/predictions.csv")

    return run


def test_a_folder_its_shards_its_archive_and_one_image_give_the_same_rows(run, caplog):
    expected = run()
    assert [list(row) for row in expected] == [["path", "label", "confidence"]] * 7
    assert len({row["confidence"] for row in expected}) == 7
    assert rows("outputs/unreadable.csv") == []
    write_shards(read_folders(Path("photos")).with_validation(0.3, 0), Path("packed"))
    assert run("packed") == run(shutil.make_archive("photos", "zip", "photos")) == expected
    (one,) = run("photos/blue/2.JPEG")
    assert (one["path"], one["label"]) == ("2.JPEG", expected[0]["label"])
    assert float(one["confidence"]) == pytest.approx(float(expected[0]["confidence"]), abs=1e-5)
    assert not [each for each in caplog.records if each.levelno > logging.INFO]


def test_each_photo_is_labelled_or_listed_with_a_reason(run, caplog):
    good = Path("photos/red/0.JPEG").read_bytes()
    files = {"=1+1.jpg": good, "a/b/c.PNG": good, os.fsdecode(b"caf\xe9.jpg"): good}
    files |= {"\x1b[2J.jpg": b"", "cut.jpg": good[:-200], "phone.HEIC": b"", "notes.txt": b""}
    Path("new/a/b").mkdir(parents=True)
    for name, content in (files | {"._hidden.jpg": b""}).items():
        Path("new", name).write_bytes(content)
    Path("new/gone.jpg").symlink_to("nowhere")
    Image.new("1", (9000, 9000)).save("new/huge.png")
    Image.new("1", (1, 100_000)).save("new/line.png")
    assert [row["path"] for row in run("new")] == ["'=1+1.jpg", "a/b/c.PNG", r"caf\udce9.jpg"]
    reasons = {row["path"]: row["reason"] for row in rows("outputs/unreadable.csv")}
    assert "truncated" in reasons.pop("cut.jpg")
    assert reasons == {
        "\x1b[2J.jpg": "it isn't an image",
        "gone.jpg": "No such file or directory",
        "huge.png": "it is over the limit of 80,000,000 pixels",
        "line.png": "at 1x100000 pixels it is too narrow to resize",
        "phone.HEIC": "HEIC files aren't read, so save it as a .jpg file",
    }
    said = "\n".join(caplog.messages)
    assert "6 of 9 images can't be read" in said
    assert r"  \x1b[2J.jpg: it isn't an image" in said
    assert "passed over: 1 .txt." in said


def test_data_with_nothing_to_label_is_refused(run):
    Path("new").mkdir()
    Path("new/photos.zip").touch()
    with pytest.raises(TrainingError, match=r"has no images.* 1 \.zip.* the archive itself"):
        run("new")
    Path("new/phone.heic").touch()
    with pytest.raises(TrainingError, match="No image can be read"):
        run("new")
    assert [row["path"] for row in rows("outputs/unreadable.csv")] == ["phone.heic"]


def test_a_model_is_found_in_wrapping_folders_and_as_a_lone_file(run):
    expected = run()
    for copy in ("mount/a#1/outputs", "mount/a#1/outputs/best"):
        shutil.copytree("model", copy)
    shutil.copy("model/model.safetensors", "lone.safetensors")
    assert run(model="mount") == run(model="lone.safetensors") == expected
    shutil.copytree("model", "mount/a#1/other")
    with pytest.raises(TrainingError, match="2 files of weights, such as a#1/other/"):
        run(model="mount")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", None, "holds no weights"),
        ("model.safetensors", "cut", "can't be loaded"),
        ("config.json", "{", "can't be loaded"),
        ("config.json", '{"architecture": "test_vit"}', "has no 'label_names'"),
        ("config.json", '{"architecture": "hf-hub:a/b"}', "has no model 'hf-hub:a/b'"),
    ],
)
def test_a_wrong_model_is_refused(run, file, content, message):
    Path("model", file).unlink()
    if content:
        Path("model", file).write_text(content)
    with pytest.raises(TrainingError, match=message):
        run()


def test_the_mlflow_model_takes_images_in_each_usual_form(run):
    expected = run()
    files = [Path("photos", row["path"]) for row in expected]
    contents = [file.read_bytes() for file in files]
    texts = [base64.b64encode(content).decode() for content in contents]
    model = mlflow.pyfunc.load_model("model")
    urls = [f"data:image/jpeg;base64,{text}" for text in texts]
    columns = (contents, texts, urls, [Image.open(file) for file in files])
    answers = [model.predict(pd.DataFrame({"image": column})) for column in columns]
    answers += [model.predict({"image": column}) for column in (contents, texts)]
    for request in (
        {"inputs": texts},
        {"instances": [{"image": text} for text in texts]},
        {"dataframe_split": {"columns": ["image"], "data": [[text] for text in texts]}},
    ):
        schema = model.metadata.get_input_schema()
        reply = invocations(json.dumps(request), "application/json", model, schema)
        answers.append(pd.DataFrame(json.loads(reply.response)["predictions"]))
    confidences = pytest.approx([float(row["confidence"]) for row in expected], abs=1e-5)
    for answer in answers:
        assert list(answer) == model.metadata.get_output_schema().input_names()
        assert answer["label"].tolist() == [row["label"] for row in expected]
        assert answer["confidence"].tolist() == confidences
    with pytest.raises(MlflowException, match=r"row 1 can't be read.*rather than its path"):
        model.predict({"image": [texts[0], str(files[0])]})


def test_the_mlflow_model_has_the_same_bytes_each_time_and_pinned_requirements(saved, tmp_path):
    assert add_mlflow_model(tmp_path)
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        assert file.read_bytes() == (saved / "model" / file.relative_to(tmp_path)).read_bytes()
    requirements = (tmp_path / "requirements.txt").read_text().split()
    assert f"torch=={torch.__version__.partition('+')[0]}" in requirements
    assert all("==" in line for line in requirements)


def test_an_environment_without_mlflow_costs_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "mlflow.pyfunc", None)
    assert not add_mlflow_model(tmp_path)
    assert "Add mlflow-skinny and pandas" in caplog.text


def test_on_azure_the_job_has_one_node_and_a_process_for_each_gpu(azure, saved):
    inputs = [f"inputs.model={saved / 'model'}", f"inputs.data={saved / 'photos'}"]
    sent = azure.submit("--compute", "nv24", "--set", *inputs, job="predict")["properties"]
    gpus = azure.outputs["clusters"]["nv24"]["size"]["gpus"]
    assert gpus > 1
    assert sent["resources"]["instanceCount"] == 1
    assert sent["inputs"]["num_processes"]["value"] == str(gpus)


@pytest.mark.slow
def test_validation_predict_on_two_nodes_and_the_mlflow_model_agree_image_by_image(local):
    write_images(local.folder / "photos/train", 48)
    photos = local.folder / "photos"
    write_messy_images(photos / "val")
    local.write("photos/val/red/broken.jpg")
    # None of this is a default, so a step that ignores the model's own preprocessing disagrees.
    view = {"input_size": (3, 32, 24), "interpolation": "bicubic", "crop_pct": 0.8}
    view |= {"crop_mode": "squash", "mean": (0.3, 0.5, 0.7), "std": (0.5, 0.2, 0.4)}
    torch.manual_seed(0)
    start = create_model("test_resnet", 2, 24)
    save_model(start, "test_resnet", ["a", "b"], view, local.folder / "start")
    options = ["inputs.data=photos", "inputs.model=./start", "inputs.epochs=3", "inputs.lr=0.01"]
    trained = local.json("submit", "finetune", "--nodes", "1", "--set", *options)
    model = Path(trained["dir"], "outputs")
    validated = rows(model / "validation.csv")
    assert len(validated) == 18

    inputs = [f"inputs.model={model}", "inputs.data=photos", "inputs.batch_size=5"]
    outputs = Path(
        local.json("submit", "predict", "--nodes", "2", "--set", *inputs)["dir"], "outputs"
    )
    predicted = rows(outputs / "predictions.csv")
    paths = [row["path"] for row in predicted]
    assert (len(paths), paths) == (66, sorted(set(paths)))
    assert [row["path"] for row in rows(outputs / "unreadable.csv")] == ["val/red/broken.jpg"]

    files = [photos / row["path"].replace(";'", ";") for row in validated]
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_AMLSTACK, model, *files])
    for row, served in zip(validated, json.loads(printed), strict=True):
        ours = predicted[paths.index(row["path"])]
        expected = [row["predicted"], pytest.approx(float(row["confidence"]), abs=1e-4)]
        assert [ours["label"], float(ours["confidence"])] == expected, row
        assert served == expected, row
    assert len({row["confidence"] for row in validated}) > 9  # or agreeing would prove little

"""A file's name in a message can't act on the terminal that shows the log."""

import pytest

from tests.images import write_images
from training.data.loading import read_splits
from training.errors import exit_on_error

NAME, SPELT = "\x1b]0;title\x07.png", r"\x1b]0;title\x07.png"


@pytest.fixture
def data(tmp_path):
    write_images(tmp_path, 6)
    (tmp_path / "red" / NAME).write_text("no image")
    return tmp_path


def test_an_unreadable_image_in_a_warning_and_in_an_error(data, caplog):
    read_splits(data, 0.2, 0, max_unreadable=0.5)
    with pytest.raises(SystemExit) as error, exit_on_error():
        read_splits(data, 0.2, 0, max_unreadable=0)
    for text in (caplog.messages[0], str(error.value)):
        assert f"\n  red/{SPELT}: it isn't an image" in text


def test_an_image_that_the_labels_lack_or_contradict(data, caplog):
    files = [file for file in data.glob("*/*") if file.name != NAME]
    rows = "".join(f"{file.relative_to(data)},{file.parent.name}\n" for file in files)
    labels = data / "mine.csv"
    labels.write_text(rows)
    read_splits(data, 0.2, 0, labels=labels)
    assert f"such as red/{SPELT}" in caplog.messages[0]
    labels.write_text(f"{rows}red/{NAME},red\nred/{NAME},blue\n")
    with pytest.raises(SystemExit) as error, exit_on_error():
        read_splits(data, 0.2, 0, labels=labels)
    assert f"gives red/{SPELT} the label" in str(error.value)

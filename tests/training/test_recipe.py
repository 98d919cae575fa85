"""Each part of the recipe does what its name says, in one process and on a small model."""

import copy
import io
import math
import os
from unittest import mock

import pytest
import torch
from PIL import Image
from pytorch_accelerated.callbacks import StopTrainingError, TrainerCallback
from torch import nn

from amlstack_runtime import Topology
from amlstack_runtime.checkpoints import Checkpoints
from tests.images import write_images
from training import devices
from training._recipe import Mixer, Recipe, TrainingLoss, class_weights
from training._validation import Validation
from training.data.folders import read_folders
from training.data.loading import ImageDataset
from training.data.transforms import make_transform
from training.errors import TrainingError
from training.options import parse_options
from training.progress import Progress
from training.report import Mistake, draw_report
from training.tally import EpochResult
from training.trainer import ClassifierTrainer, Resume

CLASSES, LABELS = ["cat", "dog, small"], ["cat"] * 3 + ["dog, small"]


@pytest.fixture
def images(tmp_path):
    write_images(tmp_path / "data", 24)
    splits = read_folders(tmp_path / "data")
    return ImageDataset(splits.train, splits.classes, make_transform(8, "crop-flip", train=True))


class History(TrainerCallback):
    """Keeps the weights from before each step, and from after each epoch."""

    def __init__(self):
        self.before_steps, self.after_epochs = [], []

    def on_train_step_start(self, trainer, **_):
        self.before_steps.append(weights(trainer.get_model()))

    def on_training_run_epoch_end(self, trainer, **_):
        self.after_epochs.append(copy.deepcopy(trainer.get_model().state_dict()))


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach().clone()


def fit(images, *, val=None, epochs=2, batch=6, resume=None, callbacks=(), using=None, **recipe):
    """Train with SGD, which unlike Adam shows a gradient's size."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 3))
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    settings = {"strategy": "ddp", "precision": "no", "seed": 0, "workers": 0} | (using or {})
    trainer = ClassifierTrainer(
        model, optimizer, Topology(0, 1), callbacks=callbacks, recipe=Recipe(**recipe), **settings
    )
    trainer.fit(images, val or images, epochs=epochs, batch_size=batch, peak_lr=0.01, resume=resume)
    return trainer


def counting_backward_passes():
    original = ClassifierTrainer.backward_step
    return mock.patch.object(
        ClassifierTrainer, "backward_step", autospec=True, side_effect=original
    )


def test_accumulated_batches_train_as_one_large_batch_does(images):
    recipe = {"mixup": 0.4, "class_weights": "red=4", "label_smoothing": 0.1}
    whole = fit(images, batch=12, **recipe)
    with counting_backward_passes() as backward:
        accumulated = fit(images, batch=4, accumulation=3, **recipe)
    assert backward.call_count == 2 * 24 // 4
    torch.testing.assert_close(weights(accumulated.model), weights(whole.model))
    assert accumulated.results[0].metrics["train_loss"] == pytest.approx(
        whole.results[0].metrics["train_loss"]
    )


def test_accumulation_past_the_size_of_the_data_is_one_step_an_epoch(images):
    with counting_backward_passes() as backward:
        accumulated = fit(images, batch=5, accumulation=100)
    assert backward.call_count == 2 * math.ceil(24 / 5)  # and not a hundred tiny batches
    whole = fit(images, batch=24)
    torch.testing.assert_close(weights(accumulated.model), weights(whole.model))


@pytest.mark.parametrize("precision", ["no", "fp16"])
def test_clipping_sets_the_norm_of_the_true_gradients(precision):
    model = nn.Linear(4, 1, bias=False)
    nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    settings = {"strategy": "ddp", "precision": precision, "seed": 0, "workers": 0}
    recipe = Recipe(clip_grad=0.05)
    strategy = ClassifierTrainer(
        model, optimizer, Topology(0, 1), recipe=recipe, **settings
    ).strategy
    strategy.backward(strategy.module(torch.full((1, 4), 0.125)).sum() / 2)
    strategy.step()
    assert model.weight.norm().item() == pytest.approx(0.05, rel=1e-3)


def test_ema_validates_and_keeps_the_moving_average(images):
    history = History()
    trainer = fit(images, callbacks=[history], ema_decay=0.6)
    after_steps = [*history.before_steps[1:], weights(trainer.model)]
    average = after_steps[0]
    for step, latest in enumerate(after_steps[1:], start=2):
        average = average.lerp(latest, 1 - min(0.6, 1 - step ** (-2 / 3)))
    torch.testing.assert_close(weights(trainer.last_model), average)

    plain = fit(images)
    assert weights(plain.model).equal(weights(trainer.model))
    assert plain.results[-1].metrics["val_loss"] != trainer.results[-1].metrics["val_loss"]


def test_ema_is_refused_under_fsdp(images):
    with pytest.raises(TrainingError, match=r"fsdp slices them\. Use another strategy"):
        fit(images, using={"strategy": "fsdp"}, ema_decay=0.9)


def test_mixing_changes_the_run_but_does_not_depend_on_the_workers(images):
    runs = [fit(images, using={"workers": count}, mixup=1, cutmix=1) for count in (0, 1)]
    assert weights(runs[0].model).equal(weights(runs[1].model))
    assert not weights(runs[0].model).equal(weights(fit(images).model))


@pytest.mark.parametrize("count", [4, 5])
@pytest.mark.parametrize("recipe", [Recipe(mixup=5), Recipe(cutmix=5)])
def test_a_mixed_image_holds_as_much_of_each_class_as_its_target_says(recipe, count):
    targets = torch.arange(count)
    images = torch.eye(count)[:, :, None, None].repeat(1, 1, 16, 16)  # a channel for each class
    mixed, soft = Mixer(recipe, count)(images, targets, "seed")
    torch.testing.assert_close(mixed.mean((2, 3)), soft)
    assert soft.shape == (count, count)
    assert soft[1].max() < 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("balanced", [2 / 3, 2]),
        (" Balanced ", [2 / 3, 2]),
        ("dog, small=5", [0.5, 2.5]),
        ("cat = .5, dog, small = 2.5,", [0.5, 2.5]),
    ],
)
def test_class_weights_average_one_over_the_images(text, expected):
    assert class_weights(text, CLASSES, LABELS) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2", "Write balanced, or pairs such as cat=2"),
        ("cat=-1", "Write balanced"),
        ("cat=2,dog", "Write balanced"),
        ("Cat=2", "'Cat', which isn't a class.* try cat"),
        ("cat=2,cat=3", "twice"),
        ("cat=0,dog, small=0", "every class 0"),
    ],
)
def test_wrong_class_weights_get_a_message(text, message):
    with pytest.raises(TrainingError, match=message):
        class_weights(text, CLASSES, LABELS)


def test_the_loss_weighs_and_smooths_hard_and_soft_targets_alike():
    loss = TrainingLoss(Recipe(label_smoothing=0.2, class_weights="balanced"), CLASSES, LABELS)
    logits = torch.tensor([[0.75, 0.25]]).log()
    expected = -2 * (0.1 * math.log(0.75) + 0.9 * math.log(0.25))
    for targets in (torch.tensor([1]), torch.tensor([[0.0, 1.0]])):
        assert loss(logits, targets).item() == pytest.approx(expected)


def test_smoothing_does_not_pull_a_common_class_towards_a_rare_one():
    labels = ["cat"] * 99 + ["dog, small"]
    loss = TrainingLoss(Recipe(label_smoothing=0.1, class_weights="balanced"), CLASSES, labels)
    answers = [torch.tensor([[share, 1 - share]]).log() for share in (0.5, 0.9, 0.95, 0.99)]
    losses = [loss(answer, torch.tensor([0])).item() for answer in answers]
    assert min(losses) == losses[2]  # which is the smoothed label


def test_a_loss_that_the_caller_sets_is_used_for_training_and_validation(images):
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 3))
    settings = {"strategy": "ddp", "precision": "no", "seed": 0, "workers": 0}
    optimizer = torch.optim.AdamW(model.parameters())
    trainer = ClassifierTrainer(model, optimizer, Topology(0, 1), **settings)
    trainer.loss_func = lambda logits, _: logits.sum() * 0 + 7
    trainer.fit(images, images, epochs=1, batch_size=6, peak_lr=0.01)
    metrics = trainer.results[0].metrics
    assert (metrics["train_loss"], metrics["val_loss"]) == (7, 7)


@pytest.fixture
def mislabelled(images):
    """Validation images on which a model gets worse as it learns."""
    val = copy.copy(images)
    val.targets = [(target + 1) % 3 for target in images.targets]
    return val


def test_early_stopping_keeps_the_best_model_also_through_a_resume(images, mislabelled, tmp_path):
    history = History()
    run = {"val": mislabelled, "epochs": 20, "resume": Resume(tmp_path / "saved", {}, 300)}
    first = fit(images, callbacks=[history], patience=2, **run)
    metrics = [result.metrics for result in first.results]
    best = max(metrics, key=lambda each: (each["val_accuracy"], -each["val_loss"]))
    assert len(metrics) == metrics.index(best) + 1 + 2 < 20
    assert metrics[-1]["best_epoch"] == metrics.index(best) + 1
    assert metrics[-1]["best_val_accuracy"] == best["val_accuracy"]

    again = fit(images, patience=2, **run)
    assert again.results == first.results
    assert again.validation.confidence.equal(first.validation.confidence)
    assert again.step_curve.points == first.step_curve.points
    for trainer in (first, again):
        expected = history.after_epochs[metrics.index(best)]
        torch.testing.assert_close(trainer.best.weights, expected, rtol=0, atol=0)
    assert len(fit(images, patience=3, **run).results) > len(metrics)


def test_the_step_curve_follows_the_schedule_and_adds_up_to_each_epoch(images):
    trainer = fit(images, batch=3)
    steps, rates, losses = zip(*trainer.step_curve.points, strict=True)
    assert steps == (2, 4, 6, 8, 10, 12, 14, 16)
    assert rates[-1] < rates[0] < max(rates) <= 0.01
    for result, own in zip(trainer.results, (losses[:4], losses[4:]), strict=True):
        assert sum(own) / 4 == pytest.approx(result.metrics["train_loss"], rel=1e-5)


def test_a_run_that_is_stopped_between_two_points_has_the_same_curve(images, tmp_path):
    class Stop(TrainerCallback):
        def on_train_step_start(self, trainer, **_):
            if trainer.train_batches.sampler.batches_done == 3:
                trainer._save()
                raise KeyboardInterrupt

    resume = Resume(tmp_path / "saved", {}, 300)
    with pytest.raises(KeyboardInterrupt):
        fit(images, batch=3, resume=resume, callbacks=[Stop()])
    resumed = fit(images, batch=3, resume=resume)
    assert resumed.step_curve.points == fit(images, batch=3).step_curve.points


class Interrupt(TrainerCallback):
    """Raises an error before the step that follows `steps` finished ones."""

    def __init__(self, steps, error=KeyboardInterrupt):
        self.steps, self.error = steps, error

    def on_train_step_start(self, trainer, **_):
        if trainer._step == self.steps:
            raise self.error


def test_with_none_due_only_the_end_is_saved_and_the_pause_is_logged(images, tmp_path, caplog):
    caplog.set_level("INFO", "training")
    resume = Resume(tmp_path / "saved", {}, math.inf)
    fit(images, epochs=3, resume=resume, callbacks=[Interrupt(6, StopTrainingError)])
    assert not resume.folder.exists()  # Neither an epoch's end nor a stop within one is saved.
    first = fit(images, epochs=3, resume=resume)
    assert [each.metrics["checkpoint_pause_seconds"] for each in first.results] == [0, 0, 0]
    assert fit(images, epochs=3, resume=resume).results == first.results
    assert [path.name for path in resume.folder.iterdir()] == ["checkpoint-000001"]
    assert caplog.text.count("to save 1 checkpoint(s)") == caplog.text.count("paused") == 1


def test_a_stop_before_an_epochs_first_step_saves_the_epoch_before_it(images, tmp_path):
    resume, history = Resume(tmp_path / "saved", {}, math.inf), History()
    fit(images, resume=resume, callbacks=[Interrupt(4, StopTrainingError)])
    resumed = fit(images, resume=resume, callbacks=[history])
    assert len(history.before_steps) == 4
    assert weights(resumed.model).equal(weights(fit(images).model))


def test_one_that_is_due_after_an_epochs_last_step_has_its_validation(images, tmp_path):
    resume = Resume(tmp_path / "saved", {}, 0)
    with mock.patch.object(Checkpoints, "due", return_value=True):
        with pytest.raises(KeyboardInterrupt):
            fit(images, resume=resume, callbacks=[Interrupt(4)])
        history = History()
        resumed = fit(images, resume=resume, callbacks=[history])
    assert (len(history.before_steps), len(history.after_epochs)) == (4, 1)
    assert max(resume.folder.iterdir()).name == "checkpoint-000008"  # one for each step
    for result in resumed.results:
        assert result.metrics["samples_per_second"] > 0 < result.metrics["checkpoint_pause_seconds"]
    assert weights(resumed.model).equal(weights(fit(images).model))


def test_an_epoch_that_resumes_with_no_step_left_reports_no_speed(images, tmp_path):
    class SaveBeforeValidation(TrainerCallback):
        """Saves where earlier releases could."""

        def on_train_epoch_end(self, trainer, **_):
            trainer._save()
            raise KeyboardInterrupt

    resume, log = Resume(tmp_path / "saved", {}, math.inf), io.StringIO()
    with pytest.raises(KeyboardInterrupt):
        fit(images, resume=resume, callbacks=[SaveBeforeValidation()])
    resumed = fit(images, resume=resume, callbacks=[Progress(log)])
    assert ["samples_per_second" in each.metrics for each in resumed.results] == [False, True]
    ends = [line for line in log.getvalue().splitlines() if "train_loss" in line]
    assert ["samples/s" in line for line in ends] == [False, True]
    assert weights(resumed.model).equal(weights(fit(images).model))


def test_the_report_shows_the_most_confident_mistakes_whatever_their_names(tmp_path):
    targets, predicted = torch.tensor([0, 1, 0, 1]), torch.tensor([1, 1, 1, 0])
    validation = Validation(1, targets, predicted, torch.tensor([0.6, 0.99, 0.9, 0.7]))
    assert validation.mistakes() == [2, 3, 0]

    red = torch.tensor([255, 0, 0], dtype=torch.uint8).repeat(8, 8, 1).numpy()
    mistake = Mistake(red, "$\\frac$/caf\udce9\n" * 9, "$x^$", "\x00", 0.9)
    results = [EpochResult(1, dict.fromkeys(["train_loss", "val_loss", "val_accuracy"], 0.5))]
    draw_report(results, validation.confusion(2), CLASSES, tmp_path / "report.png", [mistake])
    colours = Image.open(tmp_path / "report.png").convert("RGB").getcolors(2**24)
    assert {colour: count for count, colour in colours}[255, 0, 0] > 100 * 100


@pytest.mark.parametrize(
    ("flags", "peak"),
    [([], 0.001), (["--base-lr=0.004"], 0.002), (["--base-lr=0.004", "--lr=0.03"], 0.03)],
)
def test_only_the_base_rate_follows_the_global_batch(flags, peak):
    assert parse_options(["--data=.", *flags]).peak_lr(global_batch=64) == peak


@pytest.mark.parametrize("flags", [[], ["--deterministic=False"], ["--deterministic", "True"]])
def test_cudnn_times_its_kernels_unless_the_run_is_deterministic(flags, monkeypatch):
    wanted = "True" in flags
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", wanted)
    options = parse_options(["--data=.", *flags])
    with mock.patch.dict(os.environ), mock.patch("torch.use_deterministic_algorithms") as only:
        devices.choose_kernels(deterministic=options.deterministic)
        assert ("CUBLAS_WORKSPACE_CONFIG" in os.environ) == wanted
    assert (torch.backends.cudnn.benchmark, only.called) == (not wanted, wanted)

"""A small Keras network, with a copy on each worker that TF_CONFIG names."""

import argparse
import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from images import SHAPE, read_images


def build_model(classes: int, lr: float) -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input(SHAPE),
            keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
            keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(classes),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(lr), loss)
    return model


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--lr", type=float, default=0.002)
    args = parser.parse_args()

    # Before any other operation of TensorFlow's, as this starts the worker's server.
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    worker = strategy.cluster_resolver.task_id or 0
    images, names = read_images(args.data, "train")
    classes, labels = np.unique(names, return_inverse=True)
    steps = len(images) // (args.batch_size * strategy.num_replicas_in_sync)
    samples: set[int] = set()

    def own_share(context: tf.distribute.InputContext) -> tf.data.Dataset:
        def fetch(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            samples.update(rows.tolist())
            return images[rows], labels[rows]

        def load(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            pixels, targets = tf.numpy_function(fetch, [rows], [tf.float32, tf.int64])
            return tf.ensure_shape(pixels, [None, *SHAPE]), tf.ensure_shape(targets, [None])

        rows = tf.data.Dataset.range(len(images))
        share = rows.shard(context.num_input_pipelines, context.input_pipeline_id)
        # Endless, since a worker that ran out first would leave the others waiting.
        return share.shuffle(len(images)).repeat().batch(args.batch_size).map(load)

    with strategy.scope():
        model = build_model(len(classes), args.lr)
    dataset = strategy.distribute_datasets_from_function(own_share)
    history = model.fit(dataset, epochs=args.epochs, steps_per_epoch=steps, verbose=2).history

    report = {
        "world_size": strategy.num_replicas_in_sync,
        "samples": sorted(samples),
        "losses": history["loss"],
        "weights": hashlib.sha256(b"".join(w.tobytes() for w in model.get_weights())).hexdigest(),
    }
    Path("outputs").mkdir(exist_ok=True)
    Path(f"outputs/worker{worker}.json").write_text(json.dumps(report))
    # Saving may involve all workers, so all save, and only the first one's copy is kept.
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.model if worker == 0 else Path(scratch)
        model.save(folder / "model.keras")
        (folder / "classes.json").write_text(json.dumps(classes.tolist()))
    # A barrier: to those still at work, a worker that has left looks as if it had crashed.
    strategy.reduce("SUM", strategy.run(tf.function(lambda: tf.constant(0))), axis=None)


if __name__ == "__main__":
    main()

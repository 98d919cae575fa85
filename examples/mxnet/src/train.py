"""ResNet-18 on each worker, with the weights and the optimizer on a parameter server."""

import argparse
import hashlib
import json
from pathlib import Path

import mxnet as mx
import numpy as np
from images import read_images
from mxnet import autograd, gluon


def batches(count: int, size: int, epoch: int, store: mx.kv.KVStore) -> np.ndarray:
    """This worker's rows. All get as many batches, since the server waits for each at each step."""
    order = np.random.default_rng(epoch).permutation(count)
    steps = count // (size * store.num_workers)
    if not steps:
        raise SystemExit(f"{count} images don't fill a batch on each worker. Lower batch_size.")
    # The store numbers the workers as they join, so its rank isn't MPI's.
    return order[store.rank :: store.num_workers][: steps * size].reshape(steps, size)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    args = parser.parse_args()

    store = mx.kv.create("dist_sync")
    images, labels = read_images(args.data)
    model = gluon.model_zoo.vision.resnet18_v1(classes=int(labels.max()) + 1)
    model.initialize(mx.init.Xavier())
    model.hybridize()
    parameters, settings = model.collect_params(), {"learning_rate": args.lr, "momentum": 0.9}
    trainer = gluon.Trainer(parameters, "sgd", settings, kvstore=store, update_on_kvstore=True)
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()

    losses, samples = [], []
    for epoch in range(args.epochs):
        for rows in batches(len(images), args.batch_size, epoch, store):
            with autograd.record():
                logits = model(mx.nd.array(images[rows]) / 255)
                loss = cross_entropy(logits, mx.nd.array(labels[rows]))
            loss.backward()
            trainer.step(args.batch_size * store.num_workers)  # the server sums the gradients
            losses.append(float(loss.mean().asscalar()))
            samples += rows.tolist()
        print(f"worker {store.rank}, epoch {epoch + 1}: loss {losses[-1]:.3f}", flush=True)

    # BatchNorm's running statistics are each worker's own.
    shared = (each.data().asnumpy() for each in parameters.values() if each.grad_req != "null")
    report = {
        "world_size": store.num_workers,
        "samples": samples,
        "losses": losses,
        "weights": hashlib.sha256(b"".join(each.tobytes() for each in shared)).hexdigest(),
    }
    Path("outputs").mkdir(exist_ok=True)
    Path(f"outputs/worker{store.rank}.json").write_text(json.dumps(report))
    if store.rank == 0:
        model.export("outputs/resnet18")


if __name__ == "__main__":
    main()

"""The accuracy of the saved model on the validation images, on one node."""

import argparse
import json
from pathlib import Path

import numpy as np
import tf_keras as keras
from images import read_images


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--scores", type=Path, required=True)
    args = parser.parse_args()

    model = keras.models.load_model(args.model / "model.keras", compile=False)
    classes = np.array(json.loads((args.model / "classes.json").read_text()))
    images, names = read_images(args.data, "val")
    predicted = classes[model.predict(images, verbose=0).argmax(axis=1)]
    scores = json.dumps({"images": len(images), "accuracy": float(np.mean(predicted == names))})
    print(scores)
    (args.scores / "scores.json").write_text(scores)


if __name__ == "__main__":
    main()

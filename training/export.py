"""Export a model to ONNX, and keep the file only if ONNX Runtime agrees with PyTorch."""

import copy
import importlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from training.errors import TrainingError, needing_extra

INPUT, OUTPUT = "images", "logits"
TOLERANCE = 1e-3  # as a share of the largest logit; fp32 sums in another order stay well within it
_INTACT = "model.safetensors is saved. Choose another model, or leave out the export."


def require_onnx() -> None:
    """Raise TrainingError unless the packages for an export are installed.

    Call it before training too, so that a missing package doesn't show only after hours.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # otherwise it reports to Microsoft
    with needing_extra("onnx", "The export to ONNX"):
        for module in ("onnx", "onnxruntime", "onnxscript"):
            importlib.import_module(module)


def export_onnx(
    model: nn.Module, images: Tensor, metadata: Mapping[str, object], file: Path
) -> float:
    """Write the model to `file` as ONNX, for any batch size, and check it on `images`.

    Return the largest difference between ONNX Runtime's logits and PyTorch's.
    """
    require_onnx()
    model = copy.deepcopy(model).cpu().eval()
    images = images.contiguous()
    # A batch of one would be taken for a constant, and another size shows that the size is free.
    example = torch.cat([images, images])
    try:
        program = torch.onnx.export(
            model,
            (example,),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise TrainingError(f"torch can't export this model to ONNX: {cause}\n{_INTACT}") from None
    assert program is not None
    program.model.metadata_props.update({k: json.dumps(v) for k, v in metadata.items()})
    program.save(file)
    try:
        return _compare(model, images, file)
    except BaseException:
        file.unlink()
        raise


@torch.no_grad()
def _compare(model: nn.Module, images: Tensor, file: Path) -> float:
    """Return the largest difference in the logits, or raise TrainingError if it is too large."""
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    (logits,) = session.run([OUTPUT], {INPUT: images.numpy()})
    expected = model(images)
    difference = float((torch.from_numpy(logits) - expected).abs().max())
    allowed = TOLERANCE * max(1, float(expected.abs().max()))
    if not difference <= allowed:  # written this way so that NaN fails too
        raise TrainingError(
            f"ONNX Runtime's logits differ from PyTorch's by {difference:.2g}, and {allowed:.2g} "
            f"is allowed, so {file.name} isn't kept. {_INTACT}"
        )
    return difference

"""Each engine of examples/acpt on two nodes, with a tiny GPT-2 that is made here."""

import functools
import json
import statistics
from pathlib import Path

import pytest
import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

from tests.project import REPOSITORY, read

EXAMPLE = REPOSITORY / "examples" / "acpt"


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-gpt2")
    vocabulary = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({t: n for n, t in enumerate(vocabulary)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    sizes = {"vocab_size": len(vocabulary), "n_embd": 32, "n_layer": 2, "n_head": 2}
    # ONNX Runtime draws other random numbers, and without them the engines can be compared.
    no_dropout = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0)
    torch.manual_seed(0)
    config = GPT2Config(**sizes, **no_dropout, bos_token_id=256, eos_token_id=256)
    GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


def finetune(submit, tiny_model, job, engine):
    """Check what holds for every engine, and return the ranks' reports."""
    inputs = [f"engine={engine}", f"model.path={tiny_model}", "steps=20", "lr=0.01"]
    run = submit(EXAMPLE / job, "--set", *(f"inputs.{i}" for i in inputs))
    ranks = [json.loads(read(run, f"outputs/rank{rank}.json")) for rank in (0, 1)]

    assert [rank["world_size"] for rank in ranks] == [2, 2]
    samples = [sample for rank in ranks for batch in rank["batches"] for sample in batch]
    assert len(samples) == len(set(samples)) == 2 * 23 * 8
    assert ranks[0]["weights"] == ranks[1]["weights"]
    assert statistics.mean(ranks[0]["losses"][-5:]) < 0.7 * ranks[0]["losses"][0]
    assert run["metrics"]["tokens_per_second"] > 0 < run["metrics"]["peak_memory_mb"]

    saved = AutoModelForCausalLM.from_pretrained(Path(run["dir"], "outputs/model"))
    first = AutoModelForCausalLM.from_pretrained(tiny_model)
    assert not torch.equal(saved.lm_head.weight, first.lm_head.weight)
    adam_megabytes = 2 * 4 * saved.num_parameters() / 1e6
    share = 0.5 if "deepspeed" in engine else 1
    for rank in ranks:
        assert rank["optimizer_state_mb"] == pytest.approx(share * adam_megabytes, rel=0.01)
        assert ("ORTModule" in rank["backward"]) is engine.startswith("ort")
    return ranks


def test_deepspeed_trains_what_plain_pytorch_does(local, tiny_model):
    submit = functools.partial(local.json, "submit")
    plain, sharded = (finetune(submit, tiny_model, "job.yml", e) for e in ("pytorch", "deepspeed"))
    assert sharded[0]["losses"] == pytest.approx(plain[0]["losses"], rel=1e-4)


@pytest.mark.timeout(3600)  # the first run builds the environment, and compiles in it
def test_onnx_runtime_trains_what_plain_pytorch_does(rehearse, tiny_model):
    submit = functools.partial(rehearse, EXAMPLE / "ort-conda.yml")
    plain, *others = (
        finetune(submit, tiny_model, "ort.yml", engine)
        for engine in ("pytorch", "ort", "ort-deepspeed")
    )
    for ranks in others:
        assert ranks[0]["losses"] == pytest.approx(plain[0]["losses"], rel=1e-2)


def test_azure_accepts_the_job_in_the_curated_environment(azure):
    job = azure.submit(job=EXAMPLE / "job.yml")["properties"]
    assert "registries/azureml/environments/acpt-pytorch-2.8" in job["environmentId"]
    assert job["distribution"]["distributionType"] == "PyTorch"


def test_azure_accepts_the_job_with_its_own_environment(azure):
    job = azure.submit(job=EXAMPLE / "ort.yml")["properties"]
    environment = azure.service.asset(job["environmentId"])
    assert "cuda11.8" in environment["image"]
    assert "onnxruntime-training==1.19.2" in environment["condaFile"]

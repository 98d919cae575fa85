"""Train a tiny language model on bytes with Hugging Face's Trainer. It downloads nothing."""

from dataclasses import dataclass
from pathlib import Path

from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments

from amlstack_runtime import wait_for_gloo

LENGTH = 32


@dataclass
class DataArguments:
    data_dir: str


def read_examples(folder):
    """Return each line of the folder's text files as one example, with a token for each byte."""
    files = sorted(Path(folder).glob("*.txt"))
    lines = [line for file in files for line in file.read_bytes().splitlines()]
    tokens = [list(line[:LENGTH].ljust(LENGTH)) for line in lines]
    return [{"input_ids": each, "labels": each} for each in tokens]


def last_whole_checkpoint(folder):
    """Return the newest checkpoint with a trainer_state.json, which Trainer writes last."""
    whole = [file.parent for file in Path(folder).glob("checkpoint-*/trainer_state.json")]
    return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)


def main():
    data, arguments = HfArgumentParser(
        [DataArguments, TrainingArguments]
    ).parse_args_into_dataclasses()
    examples = read_examples(data.data_dir)
    config = GPT2Config(
        vocab_size=256,
        n_positions=LENGTH,
        n_embd=32,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    trainer = Trainer(
        GPT2LMHeadModel(config), arguments, train_dataset=examples[8:], eval_dataset=examples[:8]
    )
    checkpoint = last_whole_checkpoint(arguments.output_dir)
    result = trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    trainer.save_model()
    print(f"{arguments.world_size} process(es) trained to step {result.global_step}.")


if __name__ == "__main__":
    main()
    wait_for_gloo()

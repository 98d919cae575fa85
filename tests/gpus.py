"""A stand-in for nvidia-smi, on a machine that has no GPU."""

import os


def pretend_gpus(monkeypatch, folder, count):
    program = folder / "fake-bin" / "nvidia-smi"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\n" + "".join(f"echo {index}\n" for index in range(count)))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")

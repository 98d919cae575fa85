# The training stack, without training code: that comes as each job's snapshot.
# CUDA 12.6, as Microsoft's curated images have: the nodes' driver may be too old for 13.
ARG BASE_IMAGE=pytorch/pytorch:2.13.0-cuda12.6-cudnn9-runtime
FROM ${BASE_IMAGE}

# The lock leaves out torch and CUDA, and --no-deps keeps pip from replacing the base's.
COPY requirements.txt /tmp/requirements.txt
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python -m pip install --no-cache-dir --no-deps -r /tmp/requirements.txt

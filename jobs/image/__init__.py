"""Build images on this machine, with Docker, Podman or buildah."""

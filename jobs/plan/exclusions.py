"""What stays out of a snapshot although no ignore file says so."""

import re
from pathlib import Path

_CLUTTER = (".git", ".amlstack", "__pycache__", ".DS_Store")
_SECRET_NAME = re.compile(
    r"\.env(\..+)?|.+\.env|\.envrc|\.netrc|\.git-credentials|\.ssh|\.azure"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.+\.(p12|pfx|ppk)|credentials.*\.ya?ml",
    re.IGNORECASE,
)
# The header and then a body, so that code which only names the header is not taken for a key.
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\[rn])+([A-Za-z0-9+/]{16}|[\w-]+: )"
)
_KEY_SUFFIXES = (".key", ".pem")
_LARGEST_KEY_FILE = 64 * 1024


def is_clutter(path: Path, *, is_folder: bool) -> bool:
    """Version control, caches and virtual environments, whatever the last are called."""
    if path.name in _CLUTTER or (is_folder and path.name == ".venv"):
        return True
    return is_folder and ((path / "pyvenv.cfg").exists() or (path / "conda-meta").exists())


def is_never_data(name: str) -> bool:
    """By name alone, as data has too many files to read each for a key."""
    return name in _CLUTTER or bool(_SECRET_NAME.fullmatch(name))


def is_secret(path: Path, *, is_folder: bool) -> bool:
    names = [path.name, path.resolve().name] if path.is_symlink() else [path.name]
    if any(_SECRET_NAME.fullmatch(name) for name in names):
        return True
    if is_folder or not path.is_file() or path.stat().st_size > _LARGEST_KEY_FILE:
        return False
    content = path.read_bytes()
    if path.suffix.lower() in _KEY_SUFFIXES or content.startswith(b"-----BEGIN"):
        return b"PRIVATE KEY" in content
    return bool(_PRIVATE_KEY.search(content))

"""Recognise the tokens of well-known services by their prefixes.

A bare string of hex or Base64 never matches, since that is as likely to be a commit or a checksum.
"""

import re

_NO_HASH = r"(?!([0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64})\b)"  # as in a run named hf_COMMIT
_NO_CLASS = r"(?![A-Za-z0-9]*(For[A-Z]|Model|Tokenizer))"  # as in hf_BertForQuestionAnswering
_TOKENS = {
    "a Hugging Face token": rf"(hf|hf_oauth|api_org)_{_NO_HASH}{_NO_CLASS}[A-Za-z0-9]{{30,}}",
    "a Weights & Biases key": r"wandb_v1_\w{30,}",
    "a GitHub token": r"gh[opsur]_[A-Za-z0-9]{30,}|github_pat_\w{30,}",
    "a GitLab token": r"glpat-[\w-]{20,}",
    "an Anthropic key": r"sk-ant-[a-z]+\d\d-[\w-]{30,}",
    "an OpenAI key": rf"sk-((proj|svcacct|admin)-[\w-]{{30,}}|{_NO_HASH}[A-Za-z0-9]{{32,}})",
    "an NVIDIA key": r"nvapi-[\w-]{40,}",
    "an AWS access key": r"A[KS]IA[A-Z0-9]{16}\b",
    "a Google key": r"AIza[\w-]{35}",
    "an Azure storage key": r"AccountKey=[A-Za-z0-9+/]{80,}",
    "a Databricks token": r"dapi[0-9a-f]{32}",
    "a Slack token": r"xox[abeprs]-\d[\w-]{20,}",
    "a PyPI token": r"pypi-AgE[\w-]{40,}",
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----",
}


def kind_of_token_in(text: str) -> str | None:
    """Return what kind of token a text seems to hold, such as "a GitHub token", if any."""
    return next((kind for kind, pattern in _TOKENS.items() if _find(pattern).search(text)), None)


def without_tokens(text: str) -> str:
    """Return a text with *** in place of each token."""
    return _find("|".join(_TOKENS.values())).sub("***", text)


def _find(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?<![A-Za-z0-9_])({pattern})", re.ASCII)

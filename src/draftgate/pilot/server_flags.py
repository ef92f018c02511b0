"""What to give each server for an exported EAGLE-3 head."""

import json
import shlex
from pathlib import Path

CHAIN = 3  # Draft tokens a pass, where no study of a server has chosen.


def head_commands(head: Path, target_folder: str, chain: int) -> dict[str, str]:
    """By their labels."""
    gguf = f"{head}.gguf"
    vllm = {"method": "eagle3", "model": str(head), "num_speculative_tokens": chain}
    words: dict[str, list[object]] = {
        "vLLM": ["--speculative-config", json.dumps(vllm)],
        "SGLang": [
            *("--speculative-algorithm", "EAGLE3", "--speculative-draft-model-path", head),
            *("--speculative-num-steps", chain, "--speculative-eagle-topk", 1),
            *("--speculative-num-draft-tokens", chain + 1),
        ],
        "llama.cpp, once, in its source folder": [
            *("python", "convert_hf_to_gguf.py", head, "--target-model-dir", target_folder),
            *("--outtype", "q8_0", "--outfile", gguf),
        ],
        "llama-server": ["--spec-type", "draft-eagle3", "-md", gguf, "--spec-draft-n-max", chain],
    }
    return {label: shlex.join(map(str, line)) for label, line in words.items()}

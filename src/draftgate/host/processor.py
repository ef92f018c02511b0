"""The processor's name."""

import platform
import re
from pathlib import Path


def processor_name() -> str:
    """With its family and model: virtual machines give many generations one name."""
    try:
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        first = ""
    info = dict(re.findall(r"^([^:\n]+?)\s*: (.*)$", first, re.MULTILINE))
    name = info.get("model name") or platform.processor() or platform.machine()
    generation = [info[key] for key in ("cpu family", "model", "CPU part") if key in info]
    return f"{name} ({'/'.join(generation)})" if generation else name

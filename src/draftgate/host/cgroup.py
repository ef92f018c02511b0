"""The limits that Linux's control groups, of either version, put on this process."""

import math
import re
from pathlib import Path, PurePosixPath

_PROC = Path("/proc/self")


def cpu_limit() -> float:
    """How many cores' worth of time the process may use. Infinite without a quota."""
    limits = [math.inf]
    for folder in _folders("cpu"):
        words = _read(folder / "cpu.max").split() or [
            _read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")
        ]
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def memory_limit_bytes() -> float:
    return min((_memory_limit(folder) for folder in _folders("memory")), default=math.inf)


def memory_left_bytes() -> float:
    """Under the tightest limit. Cached files count as free, since the kernel drops them first."""
    left = [math.inf]
    for folder in _folders("memory"):
        used = _read(folder / "memory.current") or _read(folder / "memory.usage_in_bytes")
        counts = dict(re.findall(r"^(\w+) (\d+)$", _read(folder / "memory.stat"), re.MULTILINE))
        cached = sum(
            int(counts.get(f"total_{name}", counts.get(name, 0)))
            for name in ("active_file", "inactive_file")
        )
        left.append(_memory_limit(folder) - max(int(used or 0) - cached, 0))
    return max(min(left), 0)


def _memory_limit(folder: Path) -> float:
    """Past `memory.high` a process is not killed, but it crawls."""
    words = (_read(folder / f"memory.{name}") for name in ("max", "high", "limit_in_bytes"))
    return min((int(word) for word in words if word.isdigit()), default=math.inf)


def _folders(controller: str) -> list[Path]:
    """The process's own group and each ancestor that is mounted. Any of them may set a limit."""
    groups = {}
    for names, path in re.findall(r"^\d+:([^:]*):(.*)$", _read(_PROC / "cgroup"), re.MULTILINE):
        if not names or controller in names.split(","):
            groups["cgroup" if names else "cgroup2"] = PurePosixPath(path)
    folders = []
    mounts = r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for root, point, kind, options in re.findall(mounts, _read(_PROC / "mountinfo"), re.MULTILINE):
        if kind not in groups or (kind == "cgroup" and controller not in options.split(",")):
            continue
        group, root = groups[kind], _unescaped(root)
        # A container may be shown only its own group, under a name that says nothing of it.
        inside = group.is_relative_to(root) and ".." not in group.parts
        own = group.relative_to(root) if inside else PurePosixPath()
        folders += [Path(_unescaped(point), part) for part in (own, *own.parents)]
    return folders


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""

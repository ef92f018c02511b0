"""What a job asks of a cluster. A profile's `default-resources` and `set-resources` come first."""

from dataclasses import dataclass

from draftgate.pipeline.plan import Plan


@dataclass(frozen=True, slots=True)
class Request:
    threads: int = 1
    runtime_min: int = 30
    mem_mb: int = 2000
    exclusive: bool = False


def request_of(plan: Plan, rule: str) -> Request:
    """The most that any job of the rule needs. A job that outlasts its time resumes next run."""
    specs = [spec for name, spec in plan.specs.items() if name.partition(".")[0] == rule]
    if not any({"torch", "httpx2"} & spec.ingredients.libraries.keys() for spec in specs):
        return Request()
    return Request(
        threads=max(spec.threads for spec in specs),
        runtime_min=240,
        mem_mb=8000,
        exclusive=any(spec.timed for spec in specs),
    )

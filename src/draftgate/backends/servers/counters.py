"""The speculation counters that vLLM and llama-server publish at `/metrics`."""

from collections import Counter
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families


@dataclass(frozen=True, slots=True)
class Counters:
    drafts: int  # Passes that verified a draft.
    drafted: int
    accepted: int
    survived: list[int]  # Drafts that had at least 1, 2, ... tokens accepted.
    generated: int | None  # All output tokens.
    requests: int | None
    running: int = 0  # Requests, now.


def read_counters(page: str) -> Counters:
    """Summed over all engines and models. Raises ValueError if it is not a page of metrics."""
    totals, by_position = Counter[str](), Counter[int]()
    for family in text_string_to_metric_families(page):
        for sample in family.samples:
            name = sample.name.partition(":")[2].removesuffix("_total")
            if name == "spec_decode_num_accepted_tokens_per_pos":
                by_position[int(sample.labels["position"])] += int(sample.value)
            elif name.startswith(
                ("spec_decode_num", "generation_t", "tokens_pred", "request_succ", "num_requests_r")
            ):
                totals[name] += int(sample.value)
    return Counters(
        drafts=totals["spec_decode_num_drafts"],
        drafted=totals["spec_decode_num_draft_tokens"],
        accepted=totals["spec_decode_num_accepted_tokens"],
        survived=[by_position[position] for position in range(max(by_position, default=-1) + 1)],
        generated=totals.get("generation_tokens", totals.get("tokens_predicted")),
        requests=totals.get("request_success"),
        running=totals["num_requests_running"],
    )

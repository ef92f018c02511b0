"""The output policy, which every arm of a comparison shares."""

from dataclasses import replace
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from draftgate.settings.base import Count, Natural, Section, Share
from draftgate.workloads.records import OwnSettings
from draftgate.workloads.requests import LoggedRequest

OwnSetting = Literal["max_tokens", "temperature", "top_k", "top_p", "stop"]
_SAMPLING = ("temperature", "top_k", "top_p")


class Logged(Section):
    """What a log's requests come to under `from_log`. Planning works it out."""

    sampled_share: Share
    temperature: float  # These three are the commonest among the sampled requests.
    top_k: int | None
    top_p: float | None
    output_tokens: float  # A guess at the mean.


class DecodingSettings(Section):
    max_new_tokens: Annotated[int, Field(ge=2)]
    temperature: Annotated[float, Field(ge=0)]
    top_k: Natural | None
    top_p: Annotated[float, Field(gt=0, le=1)] | None
    lenience: Annotated[float, Field(ge=0, lt=1)]
    from_log: list[OwnSetting] = Field([])
    # Of those, the ones that the study does not give. Where a request lacks one, so does its query.
    unset: list[OwnSetting] = Field([])
    logged: Logged | None = None
    prompt_reuse: bool = False
    prompt_reuse_mb: Count = 1024

    @model_validator(mode="after")
    def _only_when_sampling(self) -> Self:
        filters = () if "temperature" in self.from_log else ("top_k", "top_p")
        for name in (*filters, "lenience"):
            if getattr(self, name) and not self.temperature:
                raise ValueError(f"{name} needs decoding.temperature above 0")
        return self

    def for_request(self, own: OwnSettings) -> OwnSettings:
        """The study's settings, but for those that the request has and may keep."""
        study = OwnSettings(
            max_tokens=self.max_new_tokens,
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
        )
        kept = {name: one for name in self.from_log if (one := getattr(own, name)) is not None}
        return replace(study, **kept)

    def applied_to(self, logged: LoggedRequest, own: OwnSettings) -> LoggedRequest:
        """For a server. It changes only in what the study gives."""
        asked = self.for_request(own)
        for name in get_args(OwnSetting):
            if name in self.unset or (name in self.from_log and getattr(own, name) is not None):
                continue
            if name == "max_tokens":
                logged = logged.with_budget(asked.max_tokens)
            elif name == "stop":
                logged = logged.with_stops(None)
            else:
                logged = logged.changed(**{name: getattr(asked, name)})
        return logged

    @property
    def has_default_budget(self) -> bool:
        """There is a log, and neither it nor the study says how long an output may be."""
        return "max_tokens" in {*self.unset} - {*self.from_log}

    @property
    def sampled_share(self) -> float:
        return self.logged.sampled_share if self.logged else float(self.temperature > 0)

    @property
    def policy(self) -> str:
        """The name under which every result is reported."""
        details = [
            f"{name} {value:g}"
            for name in (*_SAMPLING, "lenience")
            if self.sampled_share and name not in self.from_log
            if (value := getattr(self, name)) or (name == "top_k" and value == 0)
        ]
        if own := [one for one in self.from_log if self.sampled_share or one not in _SAMPLING]:
            every = len(own) == len(get_args(OwnSetting))
            details.append("as logged" if every else f"as logged: {' '.join(own)}")
        if self.prompt_reuse:
            details.append("prompt reuse")
        kind = {0.0: "greedy", 1.0: "sampled"}.get(self.sampled_share, "greedy and sampled")
        kind = "APPROXIMATE sampling" if self.lenience else kind
        return f"{kind} ({', '.join(details)})" if details else kind

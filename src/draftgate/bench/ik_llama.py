"""ik_llama.cpp's server as a peer: where its flags and replies differ from llama-server's."""

from typing import Any, ClassVar

from draftgate.backends.servers.answers import UNSEEN, Answer, Progress
from draftgate.backends.servers.llama_cpp import LlamaCpp
from draftgate.bench.llama_cpp import DRAFT_FILE, NGRAMS, SIZES, LlamaServer
from draftgate.bench.tuning import Choice, Knobs


class IkDialect(LlamaCpp):
    """For whole replies only. They have a text and a count, and no token ids."""

    def read(self, event: Any, progress: Progress) -> None:
        progress.tokens, progress.text = [UNSEEN] * event["tokens_predicted"], event["content"]
        progress.reason = "eos" if event["stopped_eos"] else "length"
        self.read_counts(event, progress)

    def exchange(self, *arguments: Any, **options: Any) -> Answer:
        """Its count includes drafts that it accepted past the end. They are taken off, untimed."""
        answer = super().exchange(*arguments, **options)
        if answer.stop_reason == "eos" and answer.seen.accepted:
            del answer.tokens[len(self.ids_of(answer.seen.text)) + 1 :]
        return answer


class IkServer(LlamaServer):
    TITLE = "ik_llama.cpp"
    DIALECT = f"{__name__}.IkDialect"
    KNOBS: ClassVar[Knobs] = {
        "memory": ("-rtr", "", "-rtr -thp", "-rtr -thp -mqkv"),
        "attention": ("-fa on", "-fa off", "-fa on -ctk bf16 -ctv bf16", "-fa on -ctk q8_0"),
        "ubatch": ("-ub 512", "-ub 128"),
    }
    FREE: ClassVar[Knobs] = {"n-grams": (*NGRAMS, "suffix"), "sizes": SIZES}
    ASSISTED: ClassVar[Knobs] = {
        **LlamaServer.ASSISTED,
        "n-grams": (*LlamaServer.ASSISTED["n-grams"], "suffix"),
    }

    @staticmethod
    def drafting(choice: Choice) -> list[str]:
        flags = []
        if method := choice.get("n-grams"):
            match, most = choice["sizes"].split()
            sizes = f"ngram_size_n={match},ngram_size_m={most}"
            own = {"suffix": f"suffix_min_match_len={match}", "ngram-mod": f"ngram_size_n={match}"}
            flags.append(f"--spec-type {method}:n_min=1,n_max={most},{own.get(method, sizes)}")
        if draft := choice.get("draft"):
            most, least = draft.split()
            flags.append(f"-md {DRAFT_FILE} --spec-type draft:n_max={most},p_min={least}")
        return flags

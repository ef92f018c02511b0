"""A loopback server for the client's view: a toy model of words behind four APIs.

It keeps to schemas, calls tools, thinks, applies penalties and caches prompts. With `spec` it
drafts by lookup. Its arithmetic is noisy if `noise` is set, and `flaw` plants one fault.
"""

import json
import math
import random
import threading
import time
import zlib
from collections import Counter
from dataclasses import dataclass
from http.server import ThreadingHTTPServer

from support.standin import QuietHandler

PLANTS = "ash birch cedar dune elm fern gorse heath ivy juniper kelp larch moss nettle oak pine"
WORDS = [f" {word}" for word in f"{PLANTS} quince reed sedge thorn ulex vine willow yew".split()]
END, FREE, DRAFT = "", None, 3


@dataclass
class Habits:
    spec: bool = False
    flaw: str = ""
    noise: float = 0.0
    thinks: bool = False
    length: int = 24  # Words of an answer.
    most_alternatives: int = 20
    continues: bool = True
    enforces: bool = True
    pass_ms: float = 0.3
    token_ms: float = 0.0
    models: tuple = ("toy",)
    lacks: tuple = ()  # Routes.


def strings(value):
    if isinstance(value, dict):
        return strings([*value.values()])
    if isinstance(value, list):
        return "".join(map(strings, value))
    return value if isinstance(value, str) else ""


class Writer:
    """One answer. `crowded` says whether another request shares its passes.

    `salt` decides its noise, and its draws unless the request has a seed.
    """

    def __init__(self, habits, body, salt="", cached=False, crowded=lambda: False):
        self.habits, self.body, self.cached, self.crowded = habits, body, cached, crowded
        turns, self.given = body.get("messages") or body.get("input") or body["prompt"], []
        if "messages" in body and turns[-1]["role"] == "assistant" and habits.continues:
            *turns, begun = turns
            self.given = [f" {word}" for word in begun["content"].split()]
        self.prompt, self.heat = strings(turns), body.get("temperature", 0.8)
        self.draws, self.salt = random.Random(body.get("seed", salt)), salt
        self.out, self.scores, self.finish, self.tied = [], [], None, False
        self.drafted = self.accepted = 0
        stops = body.get("stop") or []
        self.stops = [] if habits.flaw == "sampled_stops" and self.heat else stops

    def script(self):
        habits, words = self.habits, 120 if "at length" in self.prompt else self.habits.length
        wanted = self.body.get("response_format", {}).get("json_schema", {}).get("schema")
        if "for ever" in self.prompt:
            return [*[" ash"] * 5000]
        if wanted and habits.enforces:
            [(name, kind)] = wanted["properties"].items()
            return ['{"', name, '":"', *(kind.get("enum") or [FREE] * 12), '"}']
        thought = ["<think>", *[FREE] * 6, "</think>"] * habits.thinks
        if tools := self.body.get("tools"):
            name = (tools[0].get("function") or tools[0])["name"]
            return [*thought, "<call>", name, "<with>", '{"q":"', *[FREE] * 8, '"}', "</call>"]
        return [*thought, *[FREE] * words]

    def logits(self, drafted):
        said, script, flaw = self.given + self.out, self.script(), self.habits.flaw * drafted
        fixed = script[len(said)] if len(said) < len(script) else END
        if fixed is not FREE and not (flaw == "grammar" and fixed == '"}'):
            return {fixed: 0.0, " ash" if fixed != " ash" else " elm": -20.0}
        order = random.Random(zlib.crc32(repr((self.prompt, said[-2:])).encode()))
        raw = {word: order.gauss(0, 1.5) for word in order.sample(WORDS, 6)} | {"#": -14.0}
        if self.habits.noise and (drafted or self.cached or self.crowded()):
            shaken = random.Random(repr((self.salt, said)))
            raw = {word: one + shaken.gauss(0, self.habits.noise) for word, one in raw.items()}
        total = math.log(sum(map(math.exp, raw.values())))
        return {word: raw[word] - total for word in sorted(raw, key=raw.get, reverse=True)}

    def draft(self):
        said = self.out
        earlier = [at for at in range(1, len(said) - 1) if said[at - 1 : at + 1] == said[-2:]]
        earlier = earlier or [at for at in range(len(said) - 1) if said[at] == said[-1]]
        return said[earlier[-1] + 1] if earlier else None

    def token(self, drafted):
        scores, flaw = self.logits(drafted), self.habits.flaw * drafted
        each = self.body.get("frequency_penalty", 0) * (flaw != "penalties")
        final = {word: one - each * self.out.count(word) for word, one in scores.items()}
        token, second = sorted(final, key=final.get, reverse=True)[:2]
        lead, done = final[token] - final[second], len(self.out)
        if self.heat and not (flaw == "always_greedy" or (flaw == "late_greedy" and done >= 8)):
            weights = {word: math.exp(one / self.heat) for word, one in final.items()}
            if (draft := self.draft()) in weights and flaw.startswith("eager"):
                rest = sum(weights.values()) - weights[draft]
                chance = weights[draft] / (rest + weights[draft])
                more = 0.25 * (1 - chance) if flaw == "eager" else 0.25 * chance
                chance = min(0.999999, chance + more)
                weights[draft] = rest * chance / (1 - chance)
            token = self.draws.choices([*weights], [*weights.values()])[0]
        elif (flaw == "lenient" and lead < 0.6) or (flaw.startswith("tie_") and lead < 0.05):
            token, self.tied = second, True
            self.scores.append(scores)
            return token
        spoiled = {
            "cache": self.cached and done % 5 == 4,
            "long_output": done >= 80,
            "tie_garbage": self.tied,
            "sampled_batch": self.heat and self.crowded(),
            "greedy_batch": self.crowded(),
        }
        if spoiled.get(flaw) and token in WORDS:
            token = "#"
        if self.habits.flaw == "long_prompt" and len(self.prompt) > 1000:
            token = END
        self.scores.append({token: 0.0} if flaw == "logprobs" else scores)
        return token

    def passes(self):
        """After each pass, the number of tokens before it."""
        budget = self.body.get("max_tokens") or self.body.get("max_output_tokens") or math.inf
        while not self.finish:
            drafted, before = self.habits.spec and bool(self.out), len(self.out)
            while len(self.out) - before <= DRAFT * drafted and not self.finish:
                self.out.append(self.token(drafted))
                if self.out[-1] == END or any(one in "".join(self.out) for one in self.stops):
                    self.finish = "tool_calls" if "<call>" in self.out else "stop"
                elif len(self.out) >= budget:
                    self.finish = "length"
            fresh = len(self.out) - before
            self.drafted += DRAFT * drafted
            self.accepted += fresh - 1
            if ms := self.habits.pass_ms + fresh * self.habits.token_ms:
                time.sleep(ms / 1e3)
            yield before

    def channels(self):
        text = "".join(self.out)
        for stop in self.stops:
            text = text.partition(stop)[0]
        if not self.finish and self.stops:
            text = text[: max(0, len(text) - max(map(len, self.stops)))]
        thought = ""
        if text.startswith("<think>"):
            thought, _, text = text.removeprefix("<think>").partition("</think>")
        if self.habits.flaw == "reasoning":
            thought, text = thought + text, ""
        text, _, call = text.partition("<call>")
        name, _, arguments = call.removesuffix("</call>").partition("<with>")
        return {"reasoning": thought, "content": text, "name": name, "arguments": arguments}

    def counted(self):
        spare = -(len(self.out) - 1) % (DRAFT + 1) if self.finish == "stop" else 0
        return len(self.out) + spare * (self.habits.flaw == "usage")


def chat_event(writer, fresh, before, streamed):
    said = {"content": fresh["content"], "reasoning_content": fresh["reasoning"]}
    if fresh["name"] or fresh["arguments"]:
        function = {name: fresh[name] for name in ("name", "arguments")}
        said["tool_calls"] = [{"index": 0, "function": function}]
    choice = {"index": 0, "finish_reason": writer.finish, "delta" if streamed else "message": said}
    if "prompt" in writer.body:
        choice = {"finish_reason": writer.finish, "text": fresh["content"]}
    if writer.body.get("logprobs"):
        count = writer.body.get("top_logprobs", writer.body["logprobs"])
        pieces = [
            {
                "token": token,
                "logprob": scores.get(token, -30.0),
                "top_logprobs": [{"token": t, "logprob": p} for t, p in scores.items()][:count],
            }
            for token, scores in zip(writer.out[before:], writer.scores[before:], strict=True)
        ]
        choice["logprobs"] = {"content": pieces}
    usage = {"completion_tokens": writer.counted(), "prompt_tokens": len(writer.prompt)}
    usage["prompt_tokens_details"] = {"cached_tokens": writer.cached}
    yield {"choices": [choice], "usage": usage if writer.finish else None}


def responses_event(writer, fresh, before, streamed):
    usage = {"output_tokens": writer.counted(), "input_tokens": len(writer.prompt)}
    ended = {"status": "completed", "usage": usage, "error": None}
    if writer.finish == "length":
        ended |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    call = {"type": "function_call", "name": fresh["name"], "arguments": fresh["arguments"]}
    if not streamed:
        message = {"type": "message", "content": [{"text": fresh["content"]}]}
        yield ended | {"output": [message, *[call] * bool(fresh["name"])]}
        return
    yield {"type": "response.output_text.delta", "delta": fresh["content"]}
    if fresh["name"]:
        yield {"type": "response.output_item.added", "item": call | {"arguments": ""}}
    if fresh["arguments"]:
        yield {"type": "response.function_call_arguments.delta", "delta": fresh["arguments"]}
    if writer.finish:
        yield {"type": f"response.{ended['status']}", "response": ended}


def messages_event(writer, fresh, before, streamed):
    usage = {"output_tokens": writer.counted(), "input_tokens": len(writer.prompt)}
    reason = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
    ended = {"stop_reason": reason.get(writer.finish)}
    call = {"type": "tool_use", "name": fresh["name"], "input": {}}
    if not streamed:
        blocks = [{"type": "text", "text": fresh["content"]}]
        if writer.finish == "tool_calls":
            blocks.append(call | {"input": json.loads(fresh["arguments"])})
        yield ended | {"type": "message", "content": blocks, "usage": usage}
        return
    yield {"type": "content_block_delta", "index": 0, "delta": {"text": fresh["content"]}}
    if fresh["name"]:
        yield {"type": "content_block_start", "index": 1, "content_block": call}
    yield {"type": "content_block_delta", "index": 1, "delta": {"partial_json": fresh["arguments"]}}
    if writer.finish:
        yield {"type": "message_delta", "delta": ended, "usage": usage}


EVENTS = {
    "/v1/chat/completions": chat_event,
    "/v1/completions": chat_event,
    "/v1/responses": responses_event,
    "/v1/messages": messages_event,
}


class Talker(ThreadingHTTPServer):
    daemon_threads, request_queue_size = True, 64

    def __init__(self, **habits):
        super().__init__(("127.0.0.1", 0), Handler)
        self.habits, self.sent, self.seen = Habits(**habits), [], set()
        self.busy, self.repeats, self.lock = Counter(), Counter(), threading.Lock()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        pass  # Clients hang up.

    def refusal(self, body):
        if body.get("top_logprobs", 0) > self.habits.most_alternatives:
            return "too many alternatives"
        if body.get("min_p") and self.habits.flaw == "rejects":
            return "no min_p while speculating"
        return "refuse me" in strings(body) and "not this one"


class Handler(QuietHandler):
    def do_GET(self):
        base, *others = self.server.habits.models
        self.send({"data": [{"id": base}, *({"id": one, "parent": base} for one in others)]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.sent.append((self.path, body))
        if self.path in server.habits.lacks:
            return self.send({"error": "no such page"}, 404)
        if words := server.refusal(body):
            return self.send({"error": words}, 400)
        habits = server.habits
        if body.get("draft_model") or body["model"] == "drafting":
            habits = Habits(**vars(habits) | {"spec": True})
        with server.lock:
            server.repeats[asked := json.dumps(body)] += 1
            salt = repr((habits, asked, server.repeats[asked]))
            writer = Writer(habits, body, salt, crowded=lambda: server.busy["now"] > 1)
            start = writer.prompt[:64]
            writer.cached = 64 * (start in server.seen and habits.flaw != "no_hits")
            server.seen.add(start)
            server.busy["now"] += 1
        try:
            events = self.events(writer)
            first = next(events)
            if not body["stream"]:
                return self.send(first)
            self.send("", kind="text/event-stream")
            self.wfile.write(f"data: {json.dumps(first)}\n\n".encode())
            for event in events:
                self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        finally:
            with server.lock:
                server.busy["now"] -= 1

    def events(self, writer):
        streamed, sent, flaw = writer.body["stream"], {}, writer.habits.flaw
        for before in writer.passes():
            if not (streamed or writer.finish):
                continue
            whole = writer.channels()
            fresh = {name: text[len(sent.get(name, "")) :] for name, text in whole.items()}
            if streamed and flaw == "tool_arguments" and not sent.get("arguments"):
                fresh["arguments"] = fresh["arguments"][1:]
            if streamed and flaw == "tie_silence" and writer.tied and len(writer.out) > before + 1:
                fresh["content"] = fresh["content"] * (not sent.get("tied"))
                whole["tied"] = "yes"
            sent = whole
            yield from EVENTS[self.path](writer, fresh, before * streamed, streamed)

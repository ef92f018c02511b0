"""A loopback stand-in for vLLM, SGLang and a plain OpenAI server, around a toy model of bytes.

It runs as a program, or in a thread of the test. The model copies what it has seen before, and
otherwise writes letters, some of them at a near tie.
"""

import argparse
import contextlib
import json
import math
import os
import random
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

EOS, DRAFT, TIE, MARGIN, NOISE = 256, 3, 0.01, 3.0, 0.002


def options(*words):
    parser = argparse.ArgumentParser()
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--api-key")
    parser.add_argument("--version", default="1.0")
    parser.add_argument("--spec", action="store_true")
    parser.add_argument("--step-ms", type=float, default=0.0)
    parser.add_argument("--noise", type=float, default=NOISE)
    parser.add_argument("--flaw", default="")
    parser.add_argument("--incremental", action="store_true")
    parser.add_argument("--no-scores", action="store_true")
    parser.add_argument("--record", help="a file for its pid, and the checksum of each prompt")
    parser.add_argument("--die-if", help="a file whose presence ends it at its third long stream")
    return parser.parse_args(*words)


def encode(messages):
    turns = ([*f"{one['role']}: {one['content']}".encode(), EOS] for one in messages)
    return [token for turn in turns for token in turn] + [*b"assistant: "]


def decode(tokens):
    return "".join(chr(token) if token < 128 else "?" for token in tokens if token != EOS)


def scores_after(history):
    text, mixed = "".join(map(chr, history)), zlib.crc32(repr(history[-6:]).encode())
    earlier = text.rfind(text[-8:], 0, len(text) - 1) if len(text) > 8 else -1
    best = history[earlier + 8] if earlier >= 0 else 97 + mixed % 26
    margin = TIE if earlier < 0 and mixed % 7 == 0 else MARGIN
    rival, worst = [token for token in (65 + mixed % 26, 48, 49) if token != best][:2]
    return {best: -0.1, rival: -0.1 - margin, worst: -9.0}


class Standin(ThreadingHTTPServer):
    daemon_threads, request_queue_size = True, 64

    def __init__(self, asked):
        super().__init__((asked.host, asked.port), Handler)
        self.asked, self.bodies = asked, []
        self.drafted = self.accepted = self.generated = self.streams = 0
        self.trouble = lambda body: None  # Gives a status, or "cut", "hang" or "ping".
        self.note(f"pid {os.getpid()}")

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    def note(self, line):
        if self.asked.record:
            with open(self.asked.record, "a") as file:  # noqa: PTH123
                print(line, file=file)

    def handle_error(self, *_):
        pass  # Clients hang up.

    def blocks(self, prompt, budget, temperature, seed, stop):
        """Each pass's tokens, their scores, and at the last its reason."""
        asked, history, draws = self.asked, list(prompt), random.Random(seed)
        budget += asked.flaw == "overrun"
        while True:
            time.sleep(asked.step_ms / 1e3)
            drafting = asked.spec and len(history) > len(prompt)
            tokens, shown, reason = [], [], None
            while len(tokens) < 1 + DRAFT * drafting and not reason:
                scores = scores_after(history)
                best, rival, _ = scores
                token, done = best, len(history) - len(prompt)
                if temperature and not (asked.flaw == "eager" and drafting):
                    weights = [math.exp(score / temperature) for score in scores.values()]
                    token = draws.choices([*scores], weights)[0]
                tie = scores[best] - scores[rival] < 1
                wrong = {"rounding": tie and done, "swap": not tie and done == 5}
                wrong["late"] = not tie and done == 20 and budget < 48
                wrong["unsteady"] = random.random() < 0.2
                token = rival if wrong.get(asked.flaw) else token
                scores[rival] += asked.noise * (not done)
                history.append(token)
                tokens.append(token)
                shown.append(scores)
                if token == EOS and not (asked.flaw == "past_eos" and drafting):
                    reason = "eos"
                elif stop and stop in decode(history[len(prompt) :]) and asked.flaw != "past_stop":
                    reason = "stop"
                elif done + 1 == budget - (asked.flaw == "short" and budget > 5):
                    reason = "length"
            self.generated += len(tokens)
            self.drafted += DRAFT * drafting
            self.accepted += (len(tokens) - 1) * drafting
            yield tokens, shown, reason
            if reason:
                return


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def send(self, content, status=200, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

    def refuses(self):
        key, given = self.server.asked.api_key, self.headers.get("Authorization")
        if refused := key and given not in (f"Bearer {key}", f"Basic {key}"):
            self.send({"error": f"wrong key {given}"}, 401)
        return refused

    def do_GET(self):
        server, model = self.server, {"id": "toy", "root": "org/toy", "max_model_len": 8192}
        totals = {"generation_tokens": server.generated}
        if server.asked.spec:
            totals["spec_decode_num_draft_tokens"] = server.drafted
            totals["spec_decode_num_accepted_tokens"] = server.accepted
        pages = {
            "/health": "",
            "/version": {"version": server.asked.version},
            "/server_info": {"version": server.asked.version, "random_seed": random.random()},
            "/model_info": {"model_path": "org/toy"},
            "/v1/models": {"data": [model | {"created": time.time_ns()}]},
            "/metrics": "".join(f'vllm:{k}_total{{engine="0"}} {v}\n' for k, v in totals.items()),
        }
        if not self.refuses():
            self.send(pages.get(self.path, ""), 200 if self.path in pages else 404)

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.refuses():
            return None
        server.bodies.append(body)
        if self.path == "/tokenize":
            tokens = encode(body["messages"])
            return self.send({"tokens": tokens, "count": len(tokens), "max_model_len": 8192})
        if self.path not in REPLIES:
            return self.send("", 404)
        if isinstance(trouble := server.trouble(body), int):
            return self.send({"error": "busy"}, trouble)
        if trouble == "hang":
            return time.sleep(3)
        asked = body.get("sampling_params", body)
        prompt = body.get("prompt") or body.get("input_ids") or encode(body["messages"])
        budget, stop = asked.get("max_tokens") or asked["max_new_tokens"], asked.get("stop")
        stop = stop[0] if stop and isinstance(stop, list) else stop
        seed = asked.get("seed", asked.get("sampling_seed"))
        blocks = server.blocks(prompt, budget, asked["temperature"], seed, stop)
        reply = Reply(server, body, prompt, stop)
        if not body["stream"]:
            blocks = list(blocks)
            tokens, shown = ([one for block in blocks for one in block[at]] for at in (0, 1))
            return self.send(REPLIES[self.path](reply, tokens, shown, blocks[-1][2]))
        if budget > 8:
            server.streams += 1
            if server.streams == 3 and os.path.exists(server.asked.die_if or ""):  # noqa: PTH110
                print("out of memory", flush=True)
                os._exit(3)
            server.note(f"prompt {os.getpid()} {zlib.crc32(repr(prompt).encode())}")
        self.send("", kind="text/event-stream")
        for _ in range(60 * (trouble == "ping")):
            self.wfile.write(b": ping\n\n")
            time.sleep(0.05)
        for block in blocks:
            self.wfile.write(f"data: {json.dumps(REPLIES[self.path](reply, *block))}\n\n".encode())
            if trouble == "cut":
                return None
        return self.wfile.write(b"data: [DONE]\n\n")


class Reply:
    def __init__(self, server, body, prompt, stop):
        self.server, self.body, self.prompt, self.stop, self.tokens = server, body, prompt, stop, []

    def text_of(self, tokens, reason):
        self.tokens += tokens
        return decode(tokens).partition(self.stop)[0] if reason == "stop" else decode(tokens)

    def frame(self, kind, choice, reason):
        counts = {"prompt_tokens": len(self.prompt), "completion_tokens": len(self.tokens)}
        return {
            "id": "1",
            "object": kind,
            "created": 1,
            "model": "toy",
            "choices": [
                {"index": 0, "finish_reason": {"eos": "stop"}.get(reason, reason), **choice}
            ],
            "usage": None
            if self.server.asked.flaw == "uncounted"
            else counts | {"total_tokens": sum(counts.values())}
            if reason
            else None,
        }

    def vllm(self, tokens, shown, reason):
        best = [{f"token_id:{token}": score for token, score in one.items()} for one in shown]
        choice = {
            "text": self.text_of(tokens, reason),
            "token_ids": tokens,
            "logprobs": {"top_logprobs": best} if self.body["logprobs"] else None,
            "stop_reason": self.stop if reason == "stop" else None,
        }
        return self.frame("text_completion", choice, reason)

    def sglang(self, tokens, shown, reason):
        text = self.text_of(tokens, reason)
        if self.body["stream"] and not self.server.asked.incremental:
            text, tokens = decode(self.tokens), self.tokens
        ends = {"length": {"type": "length"}, "eos": {"type": "stop", "matched": EOS}}
        ends["stop"] = {"type": "stop", "matched": self.stop}
        meta = {"finish_reason": ends.get(reason), "prompt_tokens": len(self.prompt)}
        meta["completion_tokens"] = len(self.tokens)
        if self.body["return_logprob"]:
            meta["output_top_logprobs"] = [[[s, t, None] for t, s in one.items()] for one in shown]
        if reason and self.server.asked.spec:
            passes = math.ceil((len(self.tokens) - 1) / (DRAFT + 1))
            meta["spec_num_proposed_drafts"] = DRAFT * passes
            meta["spec_num_correct_drafts"] = len(self.tokens) - 1 - passes
        return {"text": text, "output_ids": tokens, "meta_info": meta}

    def openai(self, tokens, shown, reason):
        said = {"role": "assistant", "content": self.text_of(tokens, reason)}
        choice = {"delta" if self.body["stream"] else "message": said}
        if self.body.get("logprobs") and not self.server.asked.no_scores:
            pieces = [
                {
                    "token": decode([token]),
                    "top_logprobs": [{"token": decode([t]), "logprob": s} for t, s in one.items()],
                }
                for token, one in zip(tokens, shown, strict=True)
            ]
            choice["logprobs"] = {"content": pieces}
        return self.frame("chat.completion", choice, reason)


REPLIES = {
    "/v1/completions": Reply.vllm,
    "/generate": Reply.sglang,
    "/v1/chat/completions": Reply.openai,
}


@contextlib.contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


if __name__ == "__main__":
    asked = options()
    print(f"starting with {vars(asked)}", flush=True)
    Standin(asked).serve_forever()

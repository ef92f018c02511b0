"""HTTP to one server. Every wait is bounded, and every fault is named by its cause."""

import functools
import json
import ssl
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from typing import Any, TypeVar

import httpx2
import tenacity

from draftgate.errors import ServerError, TurnedAwayError, UnreachedError
from draftgate.host.child import Child, is_loopback
from draftgate.settings.secrets import MASK
from draftgate.settings.server import ConnectionSettings

T = TypeVar("T")
_TURNED_AWAY = (429, 503)
_BUSY = (*_TURNED_AWAY, 502, 504)
_LONGEST_PAUSE_S = 30.0


class Fault(Exception):
    """One try went wrong. `words` are the server's own."""

    def __init__(
        self,
        cause: str,
        words: str = "",
        *,
        retryable: bool = False,
        status: int = 0,
        pause_s: float = 0,
        kind: type[ServerError] = ServerError,
    ) -> None:
        super().__init__(cause)
        self.words, self.retryable, self.status, self.pause_s = words, retryable, status, pause_s
        self.kind = TurnedAwayError if status in _TURNED_AWAY else kind


class _Bounded(httpx2.SyncByteStream):
    """A body with a deadline. The client's own time-out starts anew with every byte."""

    def __init__(self, body: Any, deadline: float) -> None:
        self._body, self.deadline = body, deadline

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._body:
            if time.monotonic() > self.deadline:
                raise httpx2.ReadTimeout("")
            yield chunk

    def close(self) -> None:
        self._body.close()


@functools.cache
def _local_trust() -> ssl.SSLContext:
    """Reading the certificates takes longer than most requests to a server of this machine."""
    return httpx2.create_ssl_context(trust_env=False)


class Connection:
    def __init__(
        self,
        name: str,
        url: str,
        settings: ConnectionSettings,
        api_key: str | None = None,
        secrets: Collection[str] = (),
        child: Child | None = None,
    ) -> None:
        self.name, self.child, self.port = name, child, httpx2.URL(url).port
        self._settings, self._secrets = settings, sorted(secrets, key=len, reverse=True)
        is_remote = not is_loopback(httpx2.URL(url).host)
        self._client = httpx2.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=settings.timeout_s,
            # llama-server may close a connection just as it is used again, so none is.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=is_remote,
            verify=True if is_remote else _local_trust(),
        )

    def close(self) -> None:
        self._client.close()

    def ask(self, path: str, body: Any = None) -> Any:
        """One try at a JSON reply: a POST if there is a body."""
        return _parsed("".join(self._exchange(path, body, stream=False)))

    def page(self, path: str) -> str:
        return "".join(self._exchange(path, None, stream=False))

    def replies(self, path: str, body: Any, stream: bool) -> Generator[Any]:
        """One try at a whole reply, or at a stream of JSON events. Closing it hangs up."""
        for data in self._exchange(path, body, stream=stream):
            if not stream or (data and data != "[DONE]"):
                yield _parsed(data)

    def masked(self, words: str) -> str:
        for secret in self._secrets:
            words = words.replace(secret, MASK)
        return " ".join(words.split())[:400]

    def persist(self, attempt: Callable[[], T], retries: int | None = None) -> tuple[T, int]:
        """What `attempt` gives, and how many tries that took."""

        def may_retry(error: BaseException) -> bool:
            alive = not (self.child and self.child.ending())
            return isinstance(error, Fault) and error.retryable and alive

        def pause_s(state: Any) -> float:
            asked_s = state.outcome.exception().pause_s
            return float(min(max(asked_s, 0.25 * 2**state.attempt_number), _LONGEST_PAUSE_S))

        most = 1 + (self._settings.retries if retries is None else retries)
        trying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(may_retry),
            stop=tenacity.stop_after_attempt(most),
            wait=pause_s,
            reraise=True,
        )
        try:
            return trying(attempt), trying.statistics["attempt_number"]
        except Fault as fault:
            tries = trying.statistics["attempt_number"]
            cause = f"{fault}, in {tries} tries" if tries > 1 else str(fault)
            raise self.error(cause, fault.words, fault.kind) from None
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            cause = "gave a reply of another shape; is server.dialect right?"
            raise self.error(cause, f"{type(error).__name__}: {error}") from None

    def error(
        self, cause: str, words: str = "", kind: type[ServerError] = ServerError
    ) -> ServerError:
        """A server that is dying gets a moment to exit, since its status is the better cause."""
        if self.child and kind is not TurnedAwayError and (ending := self.child.ending(wait_s=1.0)):
            cause, words = ending, ""
        detail: Iterable[str] = [
            words and f"It said: {self.masked(words)}",
            self.child.tail() if self.child else "",
        ]
        return kind(f"the server `{self.name}` {cause}", "\n".join(filter(None, detail)))

    def _exchange(self, path: str, body: Any, *, stream: bool) -> Iterator[str]:
        method, limit_s = "GET" if body is None else "POST", self._settings.timeout_s
        deadline = time.monotonic() + limit_s
        try:
            with self._client.stream(method, path, json=body) as response:
                if self.child and self.child.ending():
                    raise Fault("has ended, and another program answers on its port")
                response.stream = bounded = _Bounded(response.stream, deadline)
                if response.is_success and stream:
                    for event in httpx2.EventSource(response):
                        if event.data and event.event != "ping":  # A long answer is no hang.
                            bounded.deadline = time.monotonic() + limit_s
                        yield event.data
                    return
                response.read()
                if not response.is_success:
                    raise self._refusal(path, response)
                yield response.text
        except httpx2.TimeoutException:
            cause = f"did not finish {path} within server.timeout_s, {limit_s:g} s"
            raise Fault(cause, kind=UnreachedError) from None
        except httpx2.ConnectError as error:
            raise Fault(
                "cannot be reached", str(error), retryable=True, kind=UnreachedError
            ) from None
        except httpx2.LocalProtocolError:  # Its text would quote the header.
            raise Fault(
                "cannot be sent its API key, which holds a line break or the like"
            ) from None
        except httpx2.RequestError as error:
            raise Fault(f"cut its reply to {path} short", str(error), retryable=True) from None

    def _refusal(self, path: str, response: httpx2.Response) -> Fault:
        status, pause = response.status_code, response.headers.get("retry-after", "")
        cause = f"answered {path} with {status} {httpx2.codes.get_reason_phrase(status)}"
        if status in (401, 403):
            cause += f"; put its key in the variable {self._settings.api_key_env}"
        elif status == 404:
            cause += "; are server.dialect and server.model right?"
        pause_s = float(pause) if pause.isdecimal() else 0.0
        return Fault(
            cause, response.text, retryable=status in _BUSY, status=status, pause_s=pause_s
        )


def _parsed(text: str) -> Any:
    try:
        found = json.loads(text)
    except ValueError:
        raise Fault("sent something that is not JSON", text, retryable=True) from None
    if isinstance(found, dict) and found.get("error"):
        raise Fault(
            "broke off with an error", json.dumps(found["error"]), retryable=True, status=500
        )
    return found

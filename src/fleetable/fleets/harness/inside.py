"""Runs a harness in its sandbox, on whatever Python is there. It speaks lines of JSON with fleetable outside.

Nothing here is a defence: the sandbox is. This only notes what the harness does.
"""

from __future__ import annotations

import json
import os
import random
import reprlib
import signal
import sys
import threading
import traceback
from types import FrameType, ModuleType
from typing import Any, NoReturn

FILE = "<harness>"
MAX_LINES = 300
VALUE = 160
EXCHANGE = 1200

_FILES = ("open", "os.listdir", "os.scandir")
_OUTSIDE = ("socket.connect", "socket.getaddrinfo", "subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]} … {text[-limit // 2 :]}"


class Tracer:
    """This keeps the trace, and talks to the outside. Each message takes along what is new in the trace."""

    def __init__(self) -> None:
        self._in, self._out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        for descriptor in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        self._lines: list[str] = []
        self._functions: set[str] = set()
        self._reached = ""
        self._depth = self._count = 0
        self._turn = threading.RLock()
        self._libraries = tuple(path for path in sys.path if path)
        self._repr = reprlib.Repr()
        self._repr.maxstring = self._repr.maxother = VALUE

    def exchange(self, **message: Any) -> Any:
        with self._turn:
            news = {"lines": self._lines, "functions": sorted(self._functions), "reached": self._reached}
            text = json.dumps({**message, **news}, ensure_ascii=False, allow_nan=False)
            self._lines = []
            self._out.write(text.encode(errors="replace") + b"\n")
            self._out.flush()
            return json.loads(self._in.readline() or os._exit(0))

    def end(self, **message: Any) -> NoReturn:
        self.exchange(**message)
        os._exit(0)

    def note(self, text: str) -> None:
        self._count += 1
        if self._count <= MAX_LINES:
            self._lines.append("  " * min(self._depth, 20) + text if self._count < MAX_LINES else "[and more]")

    def on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if code.co_filename != FILE or code.co_name.startswith("<"):
            return None
        self._functions.add(code.co_name)
        if self._count >= MAX_LINES:
            return None
        values = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]
        self.note(f"{code.co_name}({', '.join(map(self._show, values))})")
        self._depth += 1
        frame.f_trace_lines = False
        return self._on_return

    def _on_return(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "return":
            self.note(f"return {self._show(value)}")
            self._depth -= 1
        return self._on_return

    def _show(self, value: Any) -> str:
        return "env" if isinstance(value, Env) else _cut(self._repr.repr(value), 2 * VALUE)

    def on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _OUTSIDE or (event in _FILES and not str(arguments[0]).startswith(self._libraries)):
            target = arguments[1] if event == "socket.connect" else arguments[0]
            self._reached = self._reached or _cut(f"{event} {target!r}", VALUE)

    def on_timer(self, _: int, frame: FrameType | None) -> None:
        self.end(kind="loop", place=_place(list(traceback.walk_stack(frame))[::-1]))


class ToolError(Exception):
    """A tool failed, or the gate refused the call."""


class Env:
    """All that a harness can reach."""

    ToolError = ToolError

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def ask(
        self, prompt: str, system: str | None = None, schema: dict[str, Any] | None = None, max_tokens: Any = None
    ) -> Any:
        text = self._request("ask", prompt, text=prompt, system=system, schema=schema, max_tokens=max_tokens)
        try:
            return json.loads(text) if schema else text
        except ValueError:
            return None

    def tool(self, name: str, /, **arguments: Any) -> str:
        return self._request("tool", {name: arguments}, text=name, arguments=arguments)

    def agent(self, task: str, system: str | None = None, tools: list[str] | None = None, turns: Any = None) -> str:
        return self._request("agent", task, text=task, system=system, tools=tools, turns=turns)

    def _request(self, kind: str, shown: Any, **request: Any) -> str:
        self._tracer.note(f"env.{kind}({_cut(repr(shown), EXCHANGE)})")
        reply = self._tracer.exchange(kind=kind, **request)
        self._tracer.note(f"  {'error' if reply['error'] else 'gave'} {_cut(repr(reply['text']), EXCHANGE)}")
        if reply["error"]:
            raise (ToolError if kind == "tool" else ValueError)(reply["text"])
        return reply["text"]


def _place(frames: list[tuple[FrameType, int]]) -> str:
    own = [f"line {line}, in {frame.f_code.co_name}" for frame, line in frames if frame.f_code.co_filename == FILE]
    return own[-1] if own else "its end"


def main() -> None:
    sys.path[:] = [path for path in sys.path if path]
    tracer = Tracer()
    given = tracer.exchange(kind="ready")
    random.seed(given["seed"])  # a resumed trial must ask the same again
    module = sys.modules["harness"] = ModuleType("harness")
    signal.signal(signal.SIGPROF, tracer.on_timer)
    signal.setitimer(signal.ITIMER_PROF, given["seconds"])  # CPU time, so a busy machine changes no outcome
    sys.addaudithook(tracer.on_audit)
    try:
        exec(compile(given["source"], FILE, "exec"), vars(module))
        sys.settrace(tracer.on_call)
        answer = module.run(given["task"], Env(tracer))
        if not isinstance(answer, (str, int, float)):
            raise TypeError(f"`run` returned {type(answer).__name__}, not text")
    except BaseException as error:
        place = _place(list(traceback.walk_tb(error.__traceback__)))
        tracer.end(kind="crash", place=f"{place} ({type(error).__name__})", text=_cut(str(error), 1000))
    tracer.end(kind="answer", text=str(answer))


if __name__ == "__main__":
    main()

"""One workload on one peer, in a process of its own: `peers.py PEER URL TRIALS AT_ONCE TURNS`.

Prints the CPU seconds and the peak memory. A small run comes first, so that imports and first uses are not counted.
Each peer has its progress display off and nothing else changed, and every answer is checked.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ |= {"OPENAI_API_KEY": "none", "LANGSMITH_TRACING": "false"}
SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
SPEC = {"type": "function", "function": {"name": "lookup", "description": "Look a key up.", "parameters": SCHEMA}}


async def lookup(key: str) -> str:
    """Look a key up."""
    return key.ljust(1000, "x")


async def each(trials, at_once, answer):
    numbers = iter(range(trials))

    async def work():
        for number in numbers:
            assert int(await answer(number)) == number + 1

    await asyncio.gather(*(work() for _ in range(at_once)))


async def converse(number, turns, send):
    body = {"model": "m", "messages": [{"role": "user", "content": f"{number}+1"}]} | (
        {"tools": [SPEC]} if turns else {}
    )
    while calls := (message := await send(body)).get("tool_calls"):
        result = await lookup(**json.loads(calls[0]["function"]["arguments"]))
        body["messages"] += [message, {"role": "tool", "tool_call_id": calls[0]["id"], "content": result}]
    return message["content"]


async def bare(folder, url, trials, at_once, turns):
    import aiohttp
    import msgspec

    async def send(body):
        async with http.post(f"{url}/chat/completions", data=msgspec.json.encode(body)) as response:
            return msgspec.json.decode(await response.read())["choices"][0]["message"]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await each(trials, at_once, lambda number: converse(number, turns, send))


async def openai(folder, url, trials, at_once, turns):
    from openai import AsyncOpenAI

    async def send(body):
        return (await client.chat.completions.create(**body)).choices[0].message.to_dict()

    async with AsyncOpenAI(base_url=url) as client:
        await each(trials, at_once, lambda number: converse(number, turns, send))


async def langgraph(folder, url, trials, at_once, turns):
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model="m", base_url=url)
    model = model.bind_tools([lookup]) if turns else model

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def answer(number):
        config = {"configurable": {"thread_id": str(number)}, "recursion_limit": 2 * turns + 5}
        return (await agent.ainvoke({"messages": [("user", f"{number}+1")]}, config))["messages"][-1].content

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([lookup]))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    async with AsyncSqliteSaver.from_conn_string(f"{folder}/checkpoints.db") as saver:
        agent = graph.compile(checkpointer=saver)
        await each(trials, at_once, answer)


async def inspect(folder, url, trials, at_once, turns):
    from inspect_ai import Task, eval_async
    from inspect_ai.dataset import Sample
    from inspect_ai.model import get_model
    from inspect_ai.scorer import match
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import ToolDef

    os.environ |= {"INSPECT_DISPLAY": "none", "LOCAL_API_KEY": "none"}
    tools = [use_tools(ToolDef(lookup, parameters={"key": "The key."}))] * bool(turns)
    samples = [Sample(input=f"{number}+1", target=str(number + 1)) for number in range(trials)]
    task = Task(dataset=samples, solver=[*tools, generate()], scorer=match(numeric=True))
    model = get_model("openai-api/local/m", base_url=url, memoize=False)
    (log,) = await eval_async(
        task, model=model, log_dir=folder, max_connections=at_once, max_samples=at_once, log_realtime=False
    )
    assert log.results.scores[0].metrics["accuracy"].value == 1


def write_study(folder, url, trials, at_once, turns, **settings):
    """With the journal, a money cap, the gate with its audit, and scoring."""
    model = {"name": "openai/m", "base_url": url, "max_tokens": 100, "price": {"input": 1, "output": 1}}
    settings |= {"dataset": {"path": "items.jsonl", "id": "id", "input": "question", "target": "answer"}}
    settings |= {"model": model, "tools": ["tools.py:lookup"] * bool(turns), "scorers": ["numeric"], "vary": ["system"]}
    settings |= {"limits": {"concurrency": at_once, "usd": 100_000, "turns": turns + 1}}
    items = (json.dumps({"id": n, "question": f"{n}+1", "answer": n + 1}) for n in range(trials))
    tool = 'async def lookup(key: str) -> str:\n    """Look a key up."""\n    return key.ljust(1000, "x")\n'
    for name, text in {"study.yaml": json.dumps(settings), "items.jsonl": "\n".join(items), "tools.py": tool}.items():
        Path(folder, name).write_text(text)


async def fleetable(folder, *shape):
    from fleetable.study.io import export
    from fleetable.study.run import runner
    from fleetable.study.spec.design import Design

    write_study(folder, *shape)
    design = Design.load(Path(folder))
    await runner.run(design, design.select([]), runner.RunOptions())
    return lambda: [line["scores"]["numeric"] for line in export.trial_lines(design)] == [1] * shape[1]


async def measure(peer, url, trials, at_once, turns):
    for count in (1 if turns else 8, trials):
        with tempfile.TemporaryDirectory() as folder:
            started = time.process_time()
            is_right = await peer(folder, url, count, at_once, turns)
            seconds = time.process_time() - started
            assert not is_right or is_right()
    # Not `ru_maxrss`, which starts from the parent's.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps([seconds, int(peak) / 1024]))


if __name__ == "__main__":
    asyncio.run(measure(globals()[sys.argv[1]], sys.argv[2], *map(int, sys.argv[3:])))

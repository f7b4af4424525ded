"""Inspect tasks of several kinds, for the tests beside this file."""

import asyncio
import os

from inspect_ai import Task, task
from inspect_ai.agent import react
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import ChatMessageUser, GenerateConfig, get_model
from inspect_ai.scorer import Score, choice, includes, match, mean, model_graded_qa, scorer
from inspect_ai.solver import generate, multiple_choice, prompt_template, solver, system_message, use_tools
from inspect_ai.tool import ToolError, bash, tool
from inspect_ai.util import sandbox, store


def samples(count=4, **more):
    return [Sample(input=f"{n}+1", target=str(n + 1), metadata={"parity": n % 2}, **more) for n in range(count)]


@task
def plain(template="{prompt}", count=4, **config):
    steps = [system_message("Add."), prompt_template(template), generate(cache=True)]
    return Task(samples(count), solver=steps, scorer=[match(), includes()], config=GenerateConfig(**config))


@task
def options(seed=None):
    dataset = MemoryDataset([Sample(f"Which is {n}?", choices=list("0123456"), target="ABCD"[n]) for n in range(4)])
    dataset.shuffle_choices(seed)
    return Task(dataset, solver=multiple_choice(), scorer=choice(), epochs=2)


@task
def graded(grader=None):
    return Task(samples(), scorer=model_graded_qa(model=grader))


@tool
def count():
    async def execute(by: int) -> str:
        """Raise the counter.

        Args:
            by: The amount.
        """
        if by < 0:
            raise ToolError("It only goes up.")
        store().set("total", store().get("total", 0) + by)
        return f"{store().get('total')}{os.environ.get('COUNTER_UNIT', '')}"

    return execute


@scorer(metrics={"*": [mean()]})
def counter():
    async def score(state, target):
        total = store().get("total", 0)
        return Score(value={"reached": total >= int(target.text), "total": total})

    return score


@task
def agent(count_samples=4, message_limit=None):
    return Task(samples(count_samples), solver=react(tools=[count()]), scorer=counter(), message_limit=message_limit)


@task
def forced():
    return Task(samples(1), solver=[use_tools(count(), tool_choice="any"), generate("single")], scorer=counter())


@solver
def with_a_user():
    async def solve(state, generate):
        for _ in range(2):
            try:
                state = await generate(state)
                said = await get_model(role="user").generate(f"Reply to: {state.output.completion}")
                state.messages.append(ChatMessageUser(content=said.completion))
            except Exception as error:  # as τ² does
                print("Swallowed", error)
        return state

    return solve


@task
def dialogue():
    return Task(samples(2), solver=with_a_user(), scorer=match())


@solver
def vote():
    async def solve(state, generate):
        outputs = await asyncio.gather(*(get_model().generate(f"{state.input_text}+{n % 2}") for n in range(3)))
        state.output = outputs[0]
        return state

    return solve


@task
def voting():
    return Task(samples(2), solver=vote(), scorer=match())


@scorer(metrics=[mean()])
def file_holds_target():
    async def score(state, target):
        try:
            return Score(value=(await sandbox().read_file("sum.txt")).strip() == target.text)
        except FileNotFoundError:
            return Score(value=0)

    return score


@task
def shell():
    dataset = samples(2, files={"one.txt": "1"}, setup="echo 0 > zero.txt")
    return Task(dataset, solver=[use_tools(bash(timeout=20)), generate()], scorer=file_holds_target(), sandbox="local")


@scorer(metrics=[mean()])
def broken():
    async def score(state, target):
        return Score(value="polite" if state.metadata["parity"] else 1 / 0)

    return score


@task
def badly_scored():
    return Task(samples(2), scorer=[broken(), match()])


@task
def costly():
    return Task(samples(), scorer=match(), cost_limit=1)

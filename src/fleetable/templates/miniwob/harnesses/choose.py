"""Show the model only the page's controls, and hold its reply to one action on one of them."""

import re

STEPS = 8


def controls(page):
    """The lines of the accessibility tree that are no plain containers."""
    lines = [line.strip("- ") for line in page.splitlines() if line.lstrip().startswith("- ")]
    return [line for line in lines if not line.startswith("generic")]


def choose(goal, page, done, env):
    shown = "\n".join(controls(page))
    refs = re.findall(r"\[ref=(\w+)\]", shown)
    if not refs:
        return None
    form = {
        "type": "object",
        "properties": {"ref": {"enum": refs}, "text": {"type": "string"}},
        "required": ["ref", "text"],
        "additionalProperties": False,
    }
    return env.ask(
        f"Task: {goal}\nPage:\n{shown}\nDone so far: {', '.join(done) or 'nothing'}\n"
        "Reply in JSON with the `ref` to act on next, and any `text` to type or select there.",
        schema=form,
    )


def act(choice, page, env):
    ref, text = choice["ref"], choice["text"]
    control = next((line for line in controls(page) if f"[ref={ref}]" in line), "")
    if text and control.startswith("textbox"):
        return env.tool("fill", ref=ref, text=text), f"filled {ref}"
    if text and control.startswith(("combobox", "listbox")):
        return env.tool("select", ref=ref, options=[text]), f"selected in {ref}"
    return env.tool("click", ref=ref), f"clicked {ref}"


def run(task, env):
    """The trial ends by itself when the page ends the episode."""
    goal, _, page = task.partition("\n\n")
    done = []
    for _ in range(STEPS):
        choice = choose(goal, page, done, env)
        if not isinstance(choice, dict) or not {"ref", "text"} <= choice.keys():
            break
        try:
            page, action = act(choice, page, env)
        except env.ToolError as error:
            action = f"failed on {choice['ref']} ({error})"
        done.append(action)
    return "Not finished."

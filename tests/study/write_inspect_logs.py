"""Has Inspect itself write four logs into the working folder, with its mock model."""

import shutil
import tempfile

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.log._recorders.chunked import convert_eval_logs_to_chunked
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes


def model(right):
    def reply(messages, *_):
        number = int(messages[-1].text.partition("+")[0])
        if (right, number) == (5, 5):
            raise RuntimeError("the server fell over")
        output = ModelOutput.from_content("mockllm/model", str(number + 1) if number < right else "no idea")
        output.usage = ModelUsage(input_tokens=7, output_tokens=2, total_tokens=9)
        return output

    return get_model("mockllm/model", custom_outputs=reply, memoize=False)


for name, right, form in (("old", 2, "eval"), ("new", 5, "eval"), ("plain", 2, "json")):
    task = inspect_ai.Task(
        dataset=[Sample(input=f"{n}+1", target=str(n + 1), metadata={"odd": n % 2, "id": "x"}) for n in range(6)],
        scorer=includes(),
        epochs=1 + (form == "eval"),
    )
    with tempfile.TemporaryDirectory() as folder:
        (log,) = inspect_ai.eval(
            task, model=model(right), log_dir=folder, log_format=form, display="none", fail_on_error=False
        )
        shutil.copy(log.location, f"{name}.{form}")

convert_eval_logs_to_chunked("new.eval", "chunked", chunk_size=1)

"""τ-bench's airline as an environment. Its own code runs the tools and checks the database."""

from tau_bench.envs.airline import MockAirlineDomainEnv
from tau_bench.types import Action

import fleetable


class Airline(fleetable.Environment):
    def start(self, item):
        self.airline = MockAirlineDomainEnv(user_strategy="human", task_index=item["task_id"])  # It is never asked.
        # At a final tool it would reset its database to compute the reward, so the episode ends here instead.
        self.final_tools, self.airline.terminate_tools = self.airline.terminate_tools, []

    def tool_schemas(self):
        return self.airline.tools_info

    def call_tool(self, name, arguments):
        if name in self.final_tools:
            self.end_episode()
        return self.airline.step(Action(name=name, kwargs=arguments)).observation

    def state(self):
        task = self.airline.task
        self.airline.task = task.model_copy(update={"outputs": []}, deep=True)  # The scorer looks for those.
        return {"database_is_right": self.airline.calculate_reward().reward == 1, "outputs": task.outputs}


def reward(trial):
    """As when the runs were recorded, a task that lists outputs is scored on those alone."""
    replies = [turn for turn in trial.messages if turn["role"] == "assistant" and not turn.get("tool_calls")]
    texts = [reply["content"].lower().replace(",", "") for reply in replies]
    said = [any(output.lower() in text for text in texts) for output in trial.state["outputs"]]
    return trial.outcome == "completed" and (all(said) if said else trial.state["database_is_right"])

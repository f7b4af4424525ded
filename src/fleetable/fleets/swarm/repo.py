"""What one swarm works on: a repository, and the queue that says where its branch stands."""

from fleetable.fleets.repository import TrialRepository
from fleetable.fleets.swarm.queue import MergeQueue
from fleetable.fleets.team import Team
from fleetable.sandbox.checkout import Checkout


class SwarmRepo:
    def __init__(self, team: Team, git: TrialRepository) -> None:
        self.team = team
        self.git = git
        self._queue_state = MergeQueue(git.start)
        self.queue = team.share("queue", self._queue_state)

    def checkout(self, name: str) -> Checkout:
        """Make a checkout that follows the branch.

        It reads the queue's head without a step. Only effects may do that, since on a resume the head runs ahead of
        a fleet that is catching up.
        """
        return self.git.checkout(name, lambda: self._queue_state.head)

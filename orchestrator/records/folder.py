"""The layout of a run folder, which holds all that is known about a run."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.records import store
from orchestrator.records.run import Kind, Progress, RunState
from orchestrator.text import slug

HEARTBEAT_S = 30.0
"""How often a job touches its state. From another machine, only this shows that a local one lives."""


@dataclass(frozen=True)
class RunFolder:
    """Sweeps, audits and submitted merges use the same state, submission and log, and add their own files."""

    path: Path

    @property
    def state_file(self) -> Path:
        return self.path / "run.json"

    @property
    def progress_file(self) -> Path:
        return self.path / "progress.json"

    @property
    def submission(self) -> Path:
        return self.path / "submission.json"

    @property
    def plan(self) -> Path:
        return self.path / "plan.json"

    @property
    def private_plan(self) -> Path:
        """The plan with its credentials, where plan.json has some masked."""
        return self.private / "plan.json"

    @property
    def journal(self) -> Path:
        return self.path / "journal.json"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def cancel_request(self) -> Path:
        return self.path / "cancel-requested"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def driver_log(self) -> Path:
        return self.logs / "driver.log"

    @property
    def build_log(self) -> Path:
        return self.logs / "build.log"

    @property
    def launcher_log(self) -> Path:
        return self.logs / "launcher.log"

    @property
    def reports(self) -> Path:
        return self.path / "reports"

    @property
    def digests(self) -> Path:
        return self.path / "digests"

    @property
    def ranks(self) -> Path:
        return self.path / "ranks"

    @property
    def nodes(self) -> Path:
        return self.path / "nodes"

    @property
    def private(self) -> Path:
        """What the processes of a job hand to each other. It can hold credentials, and goes when the job ends."""
        return self.path / "private"

    @property
    def reserve(self) -> Path:
        """Takes up room until the reports are in, so that digests and a summary fit even if they fill the disk."""
        return self.private / "reserve"

    def rank_log(self, rank: int) -> Path:
        return self.logs / f"rank{rank}.log"

    def nsys_log(self, rank: int) -> Path:
        return self.logs / f"rank{rank}.nsys.log"

    def report(self, rank: int) -> Path:
        return self.reports / f"rank{rank}.nsys-rep"

    def stream(self, rank: int) -> Path:
        return self.reports / f"rank{rank}.qdstrm"

    def digest(self, rank: int) -> Path:
        return self.digests / f"rank{rank}.digest"

    def rank_record(self, rank: int) -> Path:
        return self.ranks / f"rank{rank}.json"

    def node_report(self, host: str) -> Path:
        return self.nodes / f"{slug(host, 200)}.json"

    def exists(self) -> bool:
        return self.state_file.is_file()

    def kind(self) -> Kind:
        """The output of a merge on this machine has results and no state."""
        return self.state().kind if self.exists() else "merge"

    def state(self) -> RunState:
        state = store.read(self.state_file, RunState)
        if state.exit_code is None and state.kind in ("sweep", "audit"):
            with suppress(store.UnreadableRecordError):
                progress = store.read(self.progress_file, Progress)
                state.stage, state.done = progress.stage, progress.done
        return state

    def note_progress(self, stage: str, done: int) -> None:
        """For one job of many. Unlike `update`, it cannot undo an end that another has just written."""
        store.write(self.progress_file, Progress(stage=stage, done=done))

    def update(self, **changes: object) -> None:
        """Change fields of the state."""
        state = self.state()
        for field, value in changes.items():
            setattr(state, field, value)
        store.write(self.state_file, state)

    def create(self, state: RunState, shared: bool = False) -> None:
        """Claim a new or empty folder. Raw reports hold the environment, so by default only its owner may look."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if any(self.path.iterdir()):
                raise FileExistsError
            self.logs.mkdir()  # Of two processes that found the folder empty, only one gets past this.
            if not shared:
                self.path.chmod(0o700)
        except FileExistsError:
            raise UsageError(
                f"{self.path} is already in use, and gpuprof never overwrites a run. Choose a new folder."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot create the run folder {self.path}: {error.strerror}.") from error
        store.write(self.state_file, state)


def new_state(name: str, kind: Kind, total: int) -> RunState:
    """The first state of a run, with an id that no other run has."""
    now = time.time()
    return RunState(
        id=f"{slug(name)}-{time.strftime('%Y%m%d-%H%M%S', time.localtime(now))}-{os.urandom(2).hex()}",
        name=name,
        kind=kind,
        created=f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1e6):06}Z",
        total=total,
    )

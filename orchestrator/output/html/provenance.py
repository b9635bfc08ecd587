"""What was run, where, and with which tools."""

import json

from orchestrator.output.changes import cell_name
from orchestrator.output.html.blocks import Facts, Listing, Section
from orchestrator.output.html.health import inventory_of
from orchestrator.output.html.words import moment
from orchestrator.records import units
from orchestrator.records.run import Provenance, RunInfo
from orchestrator.records.summary import Summary
from orchestrator.text import each_once

_Facts = dict[str, str | None]


def provenance_section(summary: Summary) -> Section:
    inventories = [inventory_of(node) for node in summary.nodes]
    provenance = summary.run.provenance if summary.run else None
    facts = {
        **(_of_run(summary.run) if summary.run else {"Source": "Reports recorded without gpuprof"}),
        "GPUs": each_once(gpu.name for gpu in summary.gpus),
        "Driver": each_once(inventory.driver_version for inventory in inventories),
        "nsys": each_once(inventory.nsys_version for inventory in inventories),
        **(_of_workload(provenance) if provenance else {}),
    }
    spec = _spec(provenance) if provenance else None
    return Section("Provenance", [Facts([(name, value) for name, value in facts.items() if value]), spec])


def _of_run(run: RunInfo) -> _Facts:
    return {
        "Run": run.id,
        "Submitted": moment(run.created),
        "Job": run.job_id,
        "Cell": cell_name(run.cell),
        "Ending": run.ending,
        "Preflight": None if run.preflight_s is None else units.duration(run.preflight_s * 1e9),
        "Workload": None if run.workload_s is None else units.duration(run.workload_s * 1e9),
        "Collector": run.collector,
        "Variables held back": ", ".join(run.held_back),
    }


def _of_workload(provenance: Provenance) -> _Facts:
    dirty = ", with uncommitted changes" if provenance.git_dirty else ""
    return {
        "Site": provenance.site,
        "Modules": ", ".join(provenance.modules),
        "Commit": provenance.git_commit and f"{provenance.git_commit}{dirty}",
        "gpuprof": provenance.gpuprof_version,
    }


def _spec(provenance: Provenance) -> Listing:
    return Listing("The resolved spec", json.dumps(provenance.spec, indent=2, ensure_ascii=False))

"""A PyTorch optimizer that runs several kernels for each tensor, or for each list of tensors."""

import re

import numpy as np

from orchestrator.advice import thresholds
from orchestrator.advice.patterns.work import ELEMENTWISE, Work, preceded
from orchestrator.advice.rules.costs import Cost, Proposal
from orchestrator.traces.tables import Bools, Floats

_FUSED = re.compile(r"Fused(Adam|Sgd|Adagrad|Optimizer)|AdamFunctor")
_LAST_OF_A_TENSOR = re.compile(r"addcdiv")
_LAST_OF_A_LIST = re.compile(r"multi_tensor_apply_kernel.*PointwiseOp")
_OF_A_LIST = re.compile(r"multi_tensor_apply_kernel")
_KERNELS_FOR_A_TENSOR = 12
"""Adam has up to ten, with weight decay and amsgrad."""
_TRAFFIC_SAVED = 1 - 7 / 20
"""Fused, Adam reads four arrays and writes three. Its eight separate operations read and write twenty."""


def advise(work: Work) -> Proposal | None:
    facts, job = work.facts, work.facts.job
    if not facts.steps or work.named(_FUSED).any():
        return None
    updates = updates_of_tensors(work) | (work.named(_OF_A_LIST) & work.named(_LAST_OF_A_LIST).any())
    is_dispatch = job.has_cause("small-launches", "host-work", "launch-latency")
    # The gap before the first update belongs to the backward pass, or to the user's own code.
    by_order = work.cost_before(updates & preceded(updates)).ns
    gaps = Cost(facts, np.maximum(by_order, facts.cost().ns * _by_their_stacks(work)) * is_dispatch)
    kernels = work.cost(updates)
    if not (cost := gaps + kernels.only(_TRAFFIC_SAVED)):
        return None
    is_launch_bound = gaps.ns.sum() >= kernels.ns.sum()
    if is_launch_bound and facts.kernels_in_a_step < thresholds.FEW_KERNELS:  # The fix for small launches takes it in.
        return None
    count = work.in_a_step(updates) or gaps.count_in_a_step
    evidence = (
        f"The optimizer launches {count:,.0f} kernels a step, {(gaps if is_launch_bound else kernels).places}, which "
        f"takes {(gaps + kernels).each_step}."
    )
    return cost.habit("unfused-optimizer", "small-launches" if is_launch_bound else "kernel-time", evidence)


def updates_of_tensors(work: Work) -> Bools:
    """The elementwise kernels between the ends of two updates that are close together."""
    ends, found = np.flatnonzero(work.named(_LAST_OF_A_TENSOR)), np.zeros(len(work.ns), bool)
    is_elementwise = work.named(ELEMENTWISE)
    for first, last in zip(ends[:-1] + 1, ends[1:] + 1, strict=True) if work.samples else ():
        found[first:last] = last - first <= _KERNELS_FOR_A_TENSOR and is_elementwise[first:last].all()
    return found & (work.in_a_step(found) >= thresholds.LEAST_OPTIMIZER_KERNELS)


def _by_their_stacks(work: Work) -> Floats:
    """The part of each entry's samples that lie in the optimizer. SGD has no kernel of its own to know it by."""
    job = work.facts.job
    parts = [
        job.sampled_share(item, lambda stack: (stack.call or "").startswith("torch.optim."))
        for item in range(len(job.items))
    ]
    return np.array(parts)[job.item]

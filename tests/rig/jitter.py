"""Stalls gpuprof's processes at random, as a loaded machine would, to bring out races. See "make test-races"."""

import atexit
import random
import sys
import time

_CHANCES = {"os.rename": 0.15, "os.remove": 0.01, "os.listdir": 0.002, "subprocess.Popen": 0.05, "os.exec": 0.2}
_LONGEST_S = 1.5
_dice = random.SystemRandom()


def _stall(chance):
    if _dice.random() < chance:
        time.sleep(_dice.uniform(0, _LONGEST_S))


if any(word.partition(".")[0] == "orchestrator" for word in sys.orig_argv):
    _stall(0.1)
    sys.addaudithook(lambda event, _: event in _CHANCES and _stall(_CHANCES[event]))
    atexit.register(_stall, 0.3)

"""The FAST tokenizer of actions, which `tarlake fit-fast` and the transforms share."""

from tarlake.extras import require

require("numba", "robot", "FAST")  # before `tarlake.kernels`, which would name the other extra that has it

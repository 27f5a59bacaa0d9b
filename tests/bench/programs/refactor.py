"""For each line of its input, applies all of 2to3's fixers to a module of the standard library."""

import inspect
import sys
import textwrap
import time
from lib2to3.refactor import RefactoringTool, get_fixers_from_package

tool = RefactoringTool(get_fixers_from_package("lib2to3.fixes"))
source = inspect.getsource(textwrap)
for number, _ in enumerate(sys.stdin, 1):
    start = time.monotonic_ns()
    tool.refactor_string(source, "textwrap.py")
    print("round", number, time.monotonic_ns() - start, flush=True)

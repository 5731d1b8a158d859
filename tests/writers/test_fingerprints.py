"""After a crash, `tarlake.write` keeps a part only if the code that made it is the same."""

import json
import os
import subprocess
import sys
import threading

import pytest

import tarlake
from tarlake.writers.parts.fingerprints import fingerprint
from tests.support.docs import ROOT

# Each defines `value()`, in which NUMBER is replaced. `helper` is another of the user's modules.
CODE = {
    "global": "K = NUMBER\ndef value(): return K",
    "closure": "def make(k): return lambda: k\nvalue = make(NUMBER)",
    "default": "def value(*, k=NUMBER): return k",
    "comprehension": "K = NUMBER\ndef value(): return sum(K for _ in 'a')",
    "set": "K = {'a', 'b', 'c', 'd', NUMBER}\ndef value(): return 1 if 1 in K else 2",
    "class attribute": "class C:\n    K = NUMBER\ndef value(): return C.K",
    "inherited": "class B:\n    K = NUMBER\nclass C(B): pass\nc = C()\ndef value(): return c.K",
    "static": "class C:\n    @staticmethod\n    def k(): return NUMBER\ndef value(): return C.k()",
    "property": "class C:\n    @property\n    def k(self): return NUMBER\ndef value(): return C().k",
    "cached": "@functools.cache\ndef k(): return NUMBER\ndef value(): return k()",
    "cached property": "class C:\n    k = functools.cached_property(lambda _: NUMBER)\nvalue = lambda: C().k",
    "dataclass": "@dataclasses.dataclass\nclass C:\n    k: int = NUMBER\ndef value(): return C().k",
    "enum": "class E(enum.Enum):\n    K = NUMBER\ndef value(): return E.K.value",
    "module": "import helper\ndef value(): return helper.k()",
    "name from a module": "from helper import k\ndef value(): return k()",
    "import in a function": "def value():\n    import helper\n    return helper.k()",
    "setting of a module": "import settings\nsettings.K = NUMBER\ndef value(): return settings.K",
}

SCRIPT = """
import json, sys, tarlake

def stop(done, total):
    if sys.argv[2] == "stop" and done == total:
        raise KeyboardInterrupt

for name, code in json.loads(sys.argv[1]).items():
    cell = {"__name__": "__main__"}
    exec("import dataclasses, enum, functools\\n" + code, cell)
    exec(f"def convert(part): print({name!r}, part); yield str(part), dict(cls=value())", cell)
    try:
        tarlake.write(name, range(2), cell["convert"], 1, progress=stop)
    except KeyboardInterrupt:
        pass
    sys.modules.pop("helper", None)
"""


def run(folder, number, how):
    """Run every kind of code in one new process, and give the parts that it converted."""
    (folder / "helper.py").write_text(f"def k(): return {number}")
    (folder / "settings.py").write_text("K = None")
    code = json.dumps({name: text.replace("NUMBER", str(number)) for name, text in CODE.items()})
    command = [sys.executable, "-B", "-c", SCRIPT, code, how]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "random"}
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).splitlines()


@pytest.mark.parametrize(("number", "redone"), [(1, [1]), (2, [0, 1])], ids=["unchanged", "changed"])
def test_a_new_process_keeps_parts_exactly_if_the_code_is_the_same(tmp_path, number, redone):
    assert run(tmp_path, 1, "stop") == [f"{name} {part}" for name in CODE for part in (0, 1)]
    assert run(tmp_path, number, "finish") == [f"{name} {part}" for name in CODE for part in redone]
    for name in CODE:
        assert [example["cls"] for example in tarlake.open(tmp_path / name)] == [number, number], name


def test_a_function_that_holds_what_cannot_be_pickled_is_never_the_same():
    lock = threading.Lock()

    def convert(part):
        return lock

    assert fingerprint(convert) != fingerprint(convert)

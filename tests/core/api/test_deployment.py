"""Primitives that a script defines, in other processes and in late threads."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import pickle, subprocess, sys
import autograd, numpy as np
import interop

@interop.primitive(signature="()->()", dtype=float, nan_on=ValueError)
def cube(x):
    return x**3

@cube.rrule
def _(x):
    return cube(x), lambda dy: 7 * dy * x**2

class Gain:
    @interop.primitive
    def apply(self, x):
        return 2 * x

    @apply.rrule
    def _(self, x):
        return self.apply(x), lambda dy: (None, 5 * dy)

def slope(x):
    return autograd.grad(lambda x: Gain().apply(cube(x)))(x)
"""


def run(code, tmp_path, **environment):
    (script := tmp_path / "script.py").write_text(code)
    command, env = [sys.executable, script], os.environ | environment
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout.split()


def test_cloudpickle_takes_a_scripts_primitives_by_value(tmp_path):
    pytest.importorskip("cloudpickle")
    pytest.importorskip("autograd")
    code = """
import cloudpickle
from interop.rules.special import jv
assert pickle.loads(pickle.dumps(cube)) is cube
assert cloudpickle.loads(cloudpickle.dumps(jv)) is jv
worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(2.0))"
subprocess.run([sys.executable, "-c", worker], input=cloudpickle.dumps(slope), check=True)
"""
    assert run(SCRIPT + code, tmp_path) == ["140.0"]


def test_a_gradient_on_a_dask_cluster(tmp_path):
    pytest.importorskip("dask")
    if not find_spec("distributed"):  # To import it would change how this process pickles errors.
        pytest.skip("distributed is not installed")
    pytest.importorskip("autograd")
    code = """
from distributed import Client, LocalCluster
options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
with LocalCluster(**options) as cluster, Client(cluster) as client:
    print(*client.gather(client.map(slope, [1.0, 2.0])))
"""
    # As in a notebook, a worker cannot find these definitions by running the main script again.
    guarded = f"if __name__ == '__main__':\n    exec({SCRIPT + code!r})"
    assert run(guarded, tmp_path) == ["35.0", "140.0"]


def test_host_code_in_a_thread_that_outlives_the_main_one(tmp_path):
    pytest.importorskip("autograd")
    code = """
import threading, numpy as np, scipy.special, interop, interop_autograd
from interop._host import threads
threads.thread_limit = lambda: 2
jv, x = interop_autograd.register(interop.primitive(scipy.special.jv)), np.full(20_000, 3.0)

def late():
    threading.main_thread().join()
    print((jv(2.5, x) == scipy.special.jv(2.5, x)).all())

threading.Thread(target=late).start()
"""
    assert run(code, tmp_path) == ["True"]

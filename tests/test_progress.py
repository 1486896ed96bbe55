"""Progress bars, keyboard interrupts and the source location of warnings."""

import io
import itertools
import signal
import subprocess
import sys
import time
import warnings
from types import SimpleNamespace

import pytest

import multipen as mp
from multipen import progress
from tests.helpers import FORMULA


class TerminalStream(io.StringIO):
    def isatty(self):
        return True


class NotebookStream(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream_class", "progress_option", "delay", "is_shown"),
    [
        (TerminalStream, None, 0.01, True),
        (NotebookStream, None, 0.01, True),
        (TerminalStream, None, 60, False),
        (TerminalStream, False, 0.01, False),
        (io.StringIO, None, 0.01, False),
        (io.StringIO, True, 60, True),
    ],
)
def test_progress_bar_visibility_depends_on_stream_option_and_delay(
    stream_class, progress_option, delay, is_shown, data, monkeypatch
):
    model = mp.gam(FORMULA, data)
    monkeypatch.setattr(sys, "stderr", stream_class())
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    monkeypatch.setattr(progress, "record_step", lambda: time.sleep(0.02))
    model.fit(progress=progress_option)
    output = sys.stderr.getvalue()
    assert "Tuning" in output if is_shown else output == ""


def test_elapsed_time_includes_the_delay(monkeypatch, capsys):
    clock = itertools.chain([0], itertools.repeat(65))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with progress.track_progress("Tuning", True):
        progress.record_step()
    assert "Tuning: 1 steps [01:05]" in capsys.readouterr().err


def test_sigint_interrupts_fit_and_model_remains_usable():
    code = """
import multipen as mp
model = mp.gam(mp.simulate.FORMULA, mp.simulate.simulation_1())
before = model.fit().lambdas
try:
    print("fitting", flush=True)
    model.fit(starts=10_000, n_jobs=2)
except KeyboardInterrupt:
    print(model.fit().lambdas.equals(before))
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
        child.stdout.readline()
        time.sleep(0.3)
        child.send_signal(signal.SIGINT)
        assert child.stdout.read() == "True\n"


def test_warning_is_emitted_once_at_the_call_site(data):
    data = data.assign(rounded=data.x.round(), doubled=2 * data.a)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = mp.gam("y ~ s(rounded) + a + doubled", data[:90]).fit(validation=data[90:])
        results.summary(), results.check(), results.predict(data)
    assert [warning.category for warning in caught] == [mp.DataWarning, mp.AliasingWarning]
    assert {warning.filename for warning in caught} == {__file__}
    assert results.warnings == [
        f"{warning.category.__name__}: {warning.message}" for warning in caught
    ]

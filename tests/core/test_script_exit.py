"""A step fails if its threads or processes lose work or leave it unfinished, and for no harmless helper."""

import subprocess
import sys
import textwrap

import pytest

from modelmake.core.worker import processes

PRELUDE = """
import _thread, atexit, multiprocessing, multiprocessing.pool, os, subprocess, sys, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
KEPT = []
def fail():
    time.sleep(0.05)
    raise ValueError("no good")
def make(out):
    (out / "v").write_text("early")
"""


def define(project, body):
    project.write("x.py", PRELUDE + textwrap.indent(textwrap.dedent(body), "    "))
    project.rules('custom("a", "x.py:make")')


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "threading.Thread(target=fail, name='w').start()",
            'x.py:make: the thread "w" raised ValueError: no',
        ),
        ("t = threading.Thread(target=fail, daemon=True); t.start(); t.join()", "x.py:6 in fail"),
        ("threading.Thread(target=sys.exit, args=[3]).start()", "raised SystemExit: 3"),
        ("ThreadPoolExecutor().submit(fail)", "never asked for raised ValueError: no good\nx.py:6 in fail"),
        ("with ProcessPoolExecutor(1) as pool: pool.map(int, '1x')", "never asked for raised ValueError"),
        ("subprocess.Popen(['sleep', '600'])", "x.py:make ended while `sleep 600` was still running"),
        ("os.system('sleep 600 &')", "`sleep 600` was still running"),
        ("threading.Thread(target=subprocess.Popen, args=[['sleep', '600']]).start()", "`sleep 600`"),
        ("os.fork() or time.sleep(600)", "was still running"),
        ("multiprocessing.Process(target=time.sleep, args=[600], daemon=True).start()", "daemon process"),
        ("multiprocessing.Process(target=lambda: time.sleep(0.5) or 1 / 0).start()", "ended with status 1"),
        ("_thread.start_new_thread(fail, ()); time.sleep(1)", "a thread raised ValueError: no good"),
        *(
            (f"p = multiprocessing.pool.{call}; p.close(); p.join()", "never asked for raised ValueError")
            for call in ("ThreadPool(1); p.apply_async(fail)", "Pool(1); p.map_async(int, '1x')")
        ),
        *(
            (f"p = multiprocessing.Process(target=fail); p.start(); {then}", "ended with status 1")
            for then in ("p.join()", "p.join(); p.close()", "del p; time.sleep(1)")
        ),
        ("multiprocessing.Pool(1).apply_async(time.sleep, [600])", "a task in its multiprocessing pool"),
    ],
)
def test_lost_work_fails_a_step(project, body, words):
    define(project, body)
    assert words in project.failure()
    assert not project.path("a", "v").exists()


@pytest.mark.parametrize(
    "body",
    [
        "threading.Thread(target=sys.exit).start()",
        "threading.Thread(target=time.sleep, args=[600], daemon=True).start()",
        "threading.Thread(target=subprocess.run, args=[['sleep', '0.3']]).start()",
        "KEPT.append(subprocess.Popen(['true'])); os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)",
        "subprocess.Popen(['sleep', '600']).kill()",
        "p = subprocess.Popen(['sleep', '600']); atexit.register(lambda: (p.kill(), p.wait()))",
        "p = multiprocessing.Process(target=time.sleep, args=[600], daemon=True); p.start(); p.terminate()",
        "p = multiprocessing.Process(target=time.sleep, args=[600]); p.start(); p.kill()",
        "p = multiprocessing.Process(target=fail); p.start(); p.join(); assert p.exitcode == 1",
        "p = multiprocessing.pool.ThreadPool(1); p.apply_async(fail, error_callback=print).wait()",
        "try: multiprocessing.Pool(1).map(int, 'xyz')\nexcept ValueError: pass",
        "KEPT.append(multiprocessing.Manager())",
        *(
            f"KEPT.append(multiprocessing.get_context('{method}').Pool(1)); KEPT[0].map(abs, [1])"
            for method in ("fork", "spawn", "forkserver")
        ),
        "KEPT.append(ProcessPoolExecutor(1)); KEPT[0].submit(abs, 1)",
        "assert ThreadPoolExecutor().submit(fail).exception()",
        "try: list(ThreadPoolExecutor().map(int, 'xyz'))\nexcept ValueError: pass",
        pytest.param(
            "import joblib; joblib.Parallel(2)(joblib.delayed(abs)(n) for n in range(4))",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_finished_work_and_idle_helpers_do_not(project, body):
    define(project, body)
    project.build()
    assert project.path("a", "v").read_text() == "early"


def test_a_command_fails_for_what_it_left_in_the_background(project):
    project.rules('command("a", ["sh", "-c", "touch {out}/v; (sleep 600; echo late > {out}/v) &"])')
    said = project.compile("build", status=1).stderr
    assert "sh ended while `" in said and "was still running" in said
    project.edit("rules/main.py", ") &", ") & kill $!; wait")
    project.edit("rules/main.py", "sleep 600;", "while :; do :; done;")
    project.build()


def test_systems_without_proc_find_the_same_processes():
    program = f"""
        import os, subprocess
        from {processes.__name__} import _in_group
        os.system("sleep 601 &")
        children = [subprocess.Popen(["sleep", "602"], start_new_session=True), subprocess.Popen(["true"])]
        os.waitid(os.P_PID, children[1].pid, os.WEXITED | os.WNOWAIT)
        while "sleep 601" not in (found := dict(_in_group())).values():
            pass
        print(sorted(found.values()))
        for pid in found:
            os.kill(pid, 9)
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    printed = subprocess.check_output(command, start_new_session=True, text=True, timeout=60)
    assert printed == "['sleep 601', 'sleep 602']\n"

import os
import subprocess
import sys
import time

from runner.worker.trackers.ram import ProcessTree
from runner.worker.trackers.scheduler import read_usage

SPIN = f"""
import os, sys, time
os.sched_setaffinity(0, {{{min(os.sched_getaffinity(0))}}})
print(flush=True), input()
start = time.process_time()
while time.process_time() < start + 0.2: pass
print(flush=True), sys.stdin.read()
"""


def test_children_that_share_a_cpu_count_with_their_work_and_their_waiting():
    children = [subprocess.Popen([sys.executable, "-c", SPIN], stdin=-1, stdout=-1, bufsize=0) for _ in range(2)]
    for child in children:
        child.stdout.readline()
    tree = ProcessTree()
    before, own_s = read_usage(tree), time.process_time()
    for child in children:
        child.stdin.write(b"\n")
    for child in children:
        child.stdout.readline()
    resting = read_usage(tree)
    for child in children:
        child.communicate()
    assert resting.longest_wait_since(before) > 0.1
    for after in (resting, read_usage(tree)):  # Those that have ended count too.
        assert 0.38 < after.cpu_s - before.cpu_s < 0.6 + time.process_time() - own_s


def test_a_childs_threads_count_after_they_have_ended():
    burn = "t = threading.Thread(target=lambda: any(time.thread_time() > 0.2 for _ in iter(int, 1)))"
    code = f"import threading, time; print(); input(); {burn}; t.start(); t.join(); print(); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as child:
        child.stdout.readline()
        before = read_usage(tree := ProcessTree())
        child.stdin.write(b"\n"), child.stdout.readline()
        assert read_usage(tree).cpu_s - before.cpu_s >= 0.2
        child.stdin.write(b"\n")

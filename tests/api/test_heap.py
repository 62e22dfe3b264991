import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource
from mpplanner._util import heap

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 2**26
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

def pages():
    return int(open("/proc/self/statm").read().split()[1])

start = pages()
with heap.reused():
    first, again = faults(), faults()
print(first, again, faults(), (pages() - start) * resource.getpagesize())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_large_arrays_reuse_their_memory_and_it_is_then_given_back():
    done = subprocess.run([sys.executable, "-c", FAULTS], capture_output=True, check=True)
    first, again, afterwards, kept = map(int, done.stdout.split())
    assert again < first / 10 and again < afterwards / 10
    assert kept < 2**24

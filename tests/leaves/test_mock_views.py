"""Views and packed blocks in GPU tasks under real Legate, on mock GPUs."""

import sys
from pathlib import Path

import pytest
from mock_gpus import with_gpus
from programs import run


@pytest.mark.slow
def test_the_gpu_tests_pass():
    program = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    tests, chosen = Path(__file__).with_name("test_gpu.py"), "views or (many_blocks and group1)"
    arguments = [tests, "-x", "-p", "no:cacheprovider", "-k", chosen]
    assert "3 passed" in run([sys.executable], program, args=arguments, env=with_gpus(2)).stdout

"""A job on two hosts that share nothing but a link, started as the manual says."""

import pytest
import two_hosts
from programs import activated, needs_ranks

pytestmark = [needs_ranks, pytest.mark.slow]


def test_a_job_on_two_hosts_is_right_and_sends_what_its_costs_say():
    if not two_hosts.are_possible():
        pytest.skip("it takes the privilege to make network namespaces, and iproute2")
    program = """
        import socket
        import numpy as np
        import distal_legate as dl
        from counting import interface_bytes
        from distal_legate.runtime import collectives
        from two_hosts import LINK, NAMES

        assert collectives.all_gather("testing", socket.gethostname()) == list(NAMES)

        def check(name, cost, run):
            collectives.check_in_step("testing")
            before = sum(interface_bytes(LINK))
            collectives.check_in_step("testing")
            run()
            dl.wait()
            moved = sum(interface_bytes(LINK)) - before
            print(name, moved, cost.bytes_moved)
            assert abs(moved / cost.bytes_moved - 1) < 0.1, (name, moved, cost)

        m = dl.Machine(2, 1)
        rows = dl.Distribution("xy->xy", m)
        A, B, C = (dl.random((1200, 1200), distribution=rows) for _ in range(3))
        b, c = B.numpy(), C.numpy()
        summa = dl.algorithms.summa(A, B, C, m)
        check("launches", summa.cost(), summa.compile())
        np.testing.assert_allclose(A.numpy(), b @ c)

        S = B + C.T
        check("by address", dl.explain(S).cost(), lambda: None)
        np.testing.assert_array_equal(S.numpy(), b + c.T)
        np.testing.assert_allclose(S.sum(), (b + c.T).sum())
    """
    mpirun = f"mpirun -n 2 --host {','.join(two_hosts.NAMES)} --map-by ppr:1:node --bind-to none"
    variables = "-x PYTHONPATH -x LEGATE_CONFIG"
    command = f"{mpirun} {variables} python -m distal_legate rank".split()
    env = {"LEGATE_CONFIG": "--cpus 1 --sysmem 500"}
    result = activated([*two_hosts.launcher(), *command], program, env=env, timeout=120)
    assert result.stdout.count("by address") == 2

"""Each example's `main` compares its answer with its reference, and exits if they differ."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from effort import thorough
from programs import needs_ranks, on_ranks

import distal_legate as dl

pytest.importorskip("pyscf", reason="the examples extra has it")
pytest.importorskip("tensorly", reason="the examples extra has it")

EXAMPLES = Path(__file__).parent.parent / "examples"
#: Small problems, each with a threshold that sends its largest calls through the compiler.
RUNS = {
    "ccsd": ("--basis sto-3g", 5e5),
    "ccsd_packed": ("--molecule hydrogen --basis sto-3g", 0),
    "sparse_cp_als": ("--size 12 --entries 300 --rank 3 --sweeps 2", 0),
    "pagerank": ("--pages 100 --links 300", 0),
    "cp_als": ("--size 20 --rank 3 --sweeps 2", 0),
    "dmrg": ("--sites 6 --bond 8 --sweeps 1", 1e4),
    "circuit": ("--rows 3 --columns 3 --depth 8 --budget 512", 3000),
}


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.mark.parametrize("name", RUNS)
def test_an_example_matches_its_reference(name, example, monkeypatch, capsys):
    arguments, threshold = RUNS[name]
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    with dl.options(delegate_below=threshold, gather="raise"), dl.timeline() as run:
        example(name).main()
    assert "compute" in str(run)
    assert not capsys.readouterr().err  # progress is for terminals


def test_every_term_of_ccsd_is_numpys(example, compiled):
    ccsd = example("ccsd")
    integrals = ccsd.integrals_of(ccsd.hartree_fock("water", "sto-3g"))
    numbers = np.random.default_rng(0)
    amplitudes = numbers.random((10, 4)), numbers.random((10, 10, 4, 4))
    found = ccsd.right_sides(integrals, *map(dl.tensor, amplitudes), dl.einsum)
    expected = ccsd.right_sides(integrals.numpy(), *amplitudes, np.einsum)
    assert all(map(np.allclose, found, expected))


def test_packed_ccsd_has_numpys_terms_and_pyscfs_energy(example):
    ccsd, packed = example("ccsd"), example("ccsd_packed")
    field, numbers = ccsd.hartree_fock("water", "sto-3g"), np.random.default_rng(0)
    integrals = ccsd.integrals_of(field)
    amplitudes = numbers.random((10, 4)), ccsd.swap_ij(ccsd.swap_ab(numbers.random((10, 10, 4, 4))))
    step = packed.compiled_right_sides(integrals)
    assert all(
        map(
            np.allclose,
            step(*amplitudes),
            ccsd.right_sides(integrals.numpy(), *amplitudes, np.einsum),
        )
    )
    assert abs(ccsd.solve(integrals, step) - ccsd.pyscf_energy(field)) < 1e-8


def test_pagerank_takes_a_file_and_solves_its_equation(example, monkeypatch, capsys):
    """Page 3 has no links, and a weight's sign does not count."""
    banner = "%%MatrixMarket matrix coordinate integer general"
    Path("web.mtx").write_text(f"{banner}\n3 3 3\n1 2 1\n1 3 -3\n2 1 5\n")
    monkeypatch.setattr(sys, "argv", ["pagerank", "web.mtx"])
    example("pagerank").main()
    walk = np.array([[0, 1, 1 / 3], [1 / 4, 0, 1 / 3], [3 / 4, 0, 1 / 3]])
    ranks = np.linalg.solve(np.eye(3) - 0.85 * walk, np.full(3, 0.05))
    assert (
        f"Page {ranks.argmax() + 1} has the top rank {ranks.max():.10f}" in capsys.readouterr().out
    )


def test_pagerank_notices_a_misread_file(example, monkeypatch):
    links = np.triu(np.ones((3, 3)))
    dl.write("web.mtx", dl.tensor(links, format=dl.CSC))
    monkeypatch.setattr(sys, "argv", ["pagerank", "web.mtx"])
    monkeypatch.setattr(dl, "read", lambda path, format: dl.tensor(links.T, format=format))
    with pytest.raises(SystemExit, match="ranks differ"):
        example("pagerank").main()


def test_sparse_cp_als_takes_a_file(example, monkeypatch, capsys):
    module = example("sparse_cp_als")
    dl.write("counts.tns", module.random_cube(12, 300))
    monkeypatch.setattr(sys, "argv", ["", "counts.tns", "--rank", "3", "--sweeps", "2"])
    module.main()
    assert "in the shape (12, 12, 12)" in capsys.readouterr().out
    Path("counts.tns").write_text("-1 1 1 2.5\n")
    with pytest.raises(SystemExit, match="out of range"):
        module.main()


def test_a_circuits_intermediates_keep_to_the_budget(example, monkeypatch):
    circuit = example("circuit")
    network = circuit.network_of(circuit.random_circuit(3, 3, 8))
    order, sizes = circuit.order_of(network, 512), []

    def tensordot(*arguments, **keywords):
        product = np.tensordot(*arguments, **keywords)
        sizes.append(product.nbytes)
        return product

    backend = SimpleNamespace(tensordot=tensordot, transpose=np.transpose, einsum=np.einsum)
    monkeypatch.setitem(sys.modules, "measuring", backend)
    circuit.amplitude(network.numpy(), order, "measuring")
    assert max(sizes) == order.largest <= 512 < circuit.order_of(network, np.inf).largest


@needs_ranks
@pytest.mark.slow
@thorough
def test_the_examples_run_on_two_ranks():
    program = f"""
        import runpy, sys
        import distal_legate as dl

        sys.path.insert(0, {str(EXAMPLES)!r})
        for name, (arguments, threshold) in {RUNS!r}.items():
            sys.argv = [name, *arguments.split()]
            with dl.options(delegate_below=threshold):
                runpy.run_path({str(EXAMPLES)!r} + f"/{{name}}.py", run_name="__main__")
    """
    printed = on_ranks(2, program, env={"OMP_NUM_THREADS": "1"}, timeout=240).stdout
    references = "PySCF's", "TensorLy's", "SciPy's", "vector's"
    assert [printed.count(word) for word in references] == [4, 4, 2, 2]

"""Two processes on this machine, joined by jax.distributed."""

import concurrent.futures
import socket

from commands import ROOT, promised_output, python, snippets


def in_two_processes(*arguments, cwd):
    """The lines that each printed."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        coordinator = f"127.0.0.1:{server.getsockname()[1]}"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda i: python(*arguments, coordinator, 2, i, cwd=cwd, JAX_PLATFORMS="cpu"), (0, 1)))
    assert [result.returncode for result in results] == [0, 0], "\n".join(result.stderr for result in results)
    return [[line for line in result.stdout.splitlines() if not line.startswith("[Gloo]")] for result in results]


def test_a_global_batch_gives_the_same_values_with_no_gather(tmp_path):
    printed = in_two_processes(ROOT / "tests/distributed_worker.py", cwd=tmp_path)
    assert printed == [["Auto agrees", "Explicit agrees"]] * 2


def test_the_documented_recipe(tmp_path):
    (code,) = snippets("docs/sharding.md")
    assert in_two_processes("-c", code, cwd=tmp_path) == [promised_output(code)] * 2 != [[]] * 2

"""conda-forge's llama.cpp tools under `kvsift run`.

LLAMA_TOOLS is their folder, and LLAMA_TOOLS_PLUGIN the plug-in that was built for them.
"""

import contextlib
import http.client
import json
import os
import re
import resource
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kvsift
from kvsift.llama_cpp import Device, _build
from tests.llama import greedy, models
from tests.llama.launcher import COMMAND, environment, launch, said
from tests.llama.profiles import write_profile

pytestmark = pytest.mark.skipif("LLAMA_TOOLS" not in os.environ, reason="run `make test-llama`")

TOOLS = Path(os.environ.get("LLAMA_TOOLS", ""))
PLUGIN = os.environ.get("LLAMA_TOOLS_PLUGIN")
SHARP = [f"--{side}={name}" for side, name in greedy.SHARP.items()]
REPORT = re.compile(r"sealed (\d+) pages in (\d+) layers; at most (\S+) MiB in place of (\S+) MiB")


def text(length, seed=0):
    return "".join(map(chr, np.random.default_rng(seed).integers(ord("a"), ord("z") + 1, length)))


def assert_sealed(log, layers=2, others=0):
    """Checks the line at exit, and that kvsift wrote so many `others` before it."""
    *earlier, last = said(log)
    report = REPORT.fullmatch(last)
    assert report, last
    assert int(report[1]) > 0
    assert int(report[2]) == layers
    assert float(report[3]) < float(report[4])
    assert len(earlier) == others, earlier


def tool(name, model, *words, options=SHARP, status=0, plugin=PLUGIN):
    return launch(
        *options, "--plugin", plugin, TOOLS / name, "-m", model, "-t", 1, *words, status=status
    )


class Server:
    """llama-server on a free loopback port. With no `options` it is stock."""

    def __init__(self, log_path, model, *words, options):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        launcher = [COMMAND, "run", "--plugin", PLUGIN, *options] if options else []
        address = ["--host", "127.0.0.1", "--port", self.port]
        line = [*launcher, TOOLS / "llama-server", "-m", model, "-t", 1, *address, *words]
        self.model, self._log_path = model, log_path
        with open(log_path, "w") as log:
            self._process = subprocess.Popen(
                list(map(str, line)), env=environment(), stdout=log, stderr=log
            )

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def wait_until_ready(self):
        deadline = time.monotonic() + 120
        while "server is listening" not in self.log:
            assert self._process.poll() is None, self.log[-3000:]
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def post(self, path, status=200, **body):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        with contextlib.closing(connection):
            connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            reply = json.load(response)
        assert response.status == status, reply
        return reply

    def complete(self, prompt, tokens=greedy.ANSWER_TOKENS, **body):
        return self.post("/completion", prompt=prompt, n_predict=tokens, temperature=0, **body)

    def limit_address_space(self, spare_bytes):
        pages = int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[0])
        limit = pages * resource.getpagesize() + spare_bytes
        resource.prlimit(self._process.pid, resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))

    def stop(self):
        self._process.terminate()
        assert self._process.wait(120) == 0, self.log[-3000:]
        return self.log

    def kill(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def serve(tmp_path, model_path):
    servers = []

    def start(*words, options=SHARP, model=None):
        log_path = tmp_path / f"server{len(servers)}.log"
        servers.append(Server(log_path, model or model_path(), *words, options=options))
        servers[-1].wait_until_ready()
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.mark.parametrize("layout", ["--kv-unified", "--no-kv-unified"])
def test_server_with_parallel_slots(serve, layout):
    prompts = [text(400 + 50 * seed, seed) for seed in range(4)]
    server = serve("-c", 4096, "-np", 4, "-b", 256, layout)
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(server.complete, prompts))
    assert len({reply["id_slot"] for reply in replies}) > 1
    for prompt, reply in zip(prompts, replies, strict=True):
        greedy.assert_greedy(server.model, prompt, reply["content"])
    assert_sealed(server.stop())


@pytest.mark.parametrize(
    "words",
    [(), ("--cache-idle-slots",), ("-np", 1)],
    ids=["idle slots stay", "idle slots are saved", "one slot"],
)
def test_server_remembers_an_earlier_prompt(serve, words):
    server = serve("-c", 4096, *words)
    server.complete(text(600))
    server.complete(text(600, seed=1))
    again = server.complete(text(600))
    assert again["timings"]["prompt_n"] == 1
    greedy.assert_greedy(server.model, text(600), again["content"])
    assert_sealed(server.stop())


def test_server_saves_and_restores_a_slot(serve, tmp_path):
    server = serve("-c", 4096, "--slot-save-path", tmp_path)
    server.complete(text(600), id_slot=0)
    saved = server.post("/slots/0?action=save", filename="slot")
    server.post("/slots/0?action=erase")
    server.complete(text(300, seed=1), id_slot=0)
    assert server.post("/slots/1?action=restore", filename="slot")["n_restored"] == saved["n_saved"]
    again = server.complete(text(600), id_slot=1)
    assert again["timings"]["prompt_n"] == 1
    greedy.assert_greedy(server.model, text(600), again["content"])
    assert_sealed(server.stop())


def test_server_shifts_its_context(serve):
    words = "-c", 512, "-np", 1, "--context-shift"
    server, stock = serve(*words), serve(*words, options=None)
    # A grammar makes both say the same, so that their probabilities can be compared.
    body = {"n_keep": 40, "n_probs": 1, "grammar": f'root ::= "{text(40, seed=1)}"'}
    replies = [each.complete(text(500), 40, **body) for each in (server, stock)]
    assert replies[0]["truncated"]
    ours, theirs = ([step["logprob"] for step in r["completion_probabilities"]] for r in replies)
    assert len(ours) == 40
    assert ours == pytest.approx(theirs, abs=greedy.MARGIN)
    assert_sealed(server.stop())


@pytest.mark.parametrize("profiled", [False, True])
def test_server_with_a_draft_model(serve, tmp_path, profiled):
    draft = models.llama(layers=1).save(tmp_path / "draft.gguf")
    profile = ("--profile", write_profile(tmp_path / "profile.json", ["fib8"] * 2))
    drafting = "-md", draft, "--spec-draft-p-min", 0, "--spec-draft-n-max", 4, "-td", 1
    server = serve("-c", 1024, "-np", 1, *drafting, options=profile if profiled else SHARP)
    reply = server.complete(text(600))
    assert reply["timings"]["draft_n"] > reply["timings"]["draft_n_accepted"]
    greedy.assert_greedy(server.model, text(600), reply["content"])
    assert_sealed(server.stop(), layers=2 if profiled else 3)


def test_server_goes_on_after_a_value_that_is_not_finite(serve, tmp_path):
    model = models.llama()
    model.tensors["token_embd.weight"][len(models.SPECIAL) + ord("!"), 5] = np.inf
    server = serve("-c", 4096, model=model.save(tmp_path / "model.gguf"))
    server.complete(text(600))
    server.complete(text(300) + "!" + text(300), status=500)
    greedy.assert_greedy(server.model, text(600), server.complete(text(600))["content"])
    log = server.stop()
    assert "finite" in said(log)[0]
    assert_sealed(log, others=1)


@pytest.mark.parametrize("spare_mebibytes", [1, 3, 5])
def test_server_serves_the_next_request_after_memory_runs_out(serve, monkeypatch, spare_mebibytes):
    # The heap keeps room to spare, since the server aborts if its own allocations fail.
    heap = {"TOP_PAD_": 2**28, "TRIM_THRESHOLD_": 2**30, "MMAP_MAX_": 0, "ARENA_MAX": 1}
    for name, value in heap.items():
        monkeypatch.setenv(f"MALLOC_{name}", str(value))
    server = serve("-c", 32768, "-np", 1, "--cache-ram", 0)
    server.complete(text(600))
    server.limit_address_space(spare_bytes=spare_mebibytes * 2**20)
    for seed in (1, 2):
        server.complete(text(30000, seed=seed), status=500)
        greedy.assert_greedy(server.model, text(600), server.complete(text(600))["content"])
    log = server.stop()
    assert "memory" in said(log)[0]
    assert_sealed(log, others=2)


def test_fitting_to_memory_moves_no_layer(serve):
    """No machine has the margin that this asks for, but --fit leaves alone a count of layers."""
    server = serve("-c", 4096, "--fit-target", 2**30)
    server.complete(text(600))
    assert_sealed(server.stop())


def generate(name, model, *words):
    answer = "-n", greedy.ANSWER_TOKENS, "--temp", 0, "--simple-io"
    done = tool(name, model, "-c", 1024, "-p", text(600), *answer, *words)
    assert_sealed(done.stderr)
    return done.stdout


def test_cli(model_path):
    output = generate("llama-cli", model_path(), "--single-turn")
    (answer,) = re.findall(r"(.*)\n+\[ Prompt: ", output)
    greedy.assert_greedy(model_path(), greedy.chat_prompt(text(600)), answer)


def test_completion(model_path, tmp_path):
    """The tool can exit before its log thread has printed, so the answer is read from its state."""
    state = tmp_path / "state"
    saving = "--prompt-cache", state, "--prompt-cache-all", "-n", greedy.ANSWER_TOKENS + 1
    generate("llama-completion", model_path(), "-no-cnv", *saving)
    (count,) = np.fromfile(state, np.uint32, 1, offset=8)
    tokens = np.fromfile(state, np.int32, count, offset=12)
    saved = "".join(chr(byte) for byte in tokens - len(models.SPECIAL) if byte >= 0)
    answer = saved.partition(text(600))[2][: greedy.ANSWER_TOKENS]
    greedy.assert_greedy(model_path(), text(600), answer)


def test_bench(model_path):
    words = "-p", 64, "-n", 4, "-d", 512, "-r", 2, "-o", "json"
    done = tool("llama-bench", model_path(), *words, options=())
    assert [(row["devices"], row["poll"]) for row in json.loads(done.stdout)] == [("KVSIFT", 0)] * 2
    assert_sealed(done.stderr)


def test_bench_with_flash_attention_off_and_on(model_path):
    done = tool("llama-bench", model_path(), "-p", 512, "-n", 0, "-r", 1, "-fa", "0,1")
    assert "flash attention" in said(done.stderr)[0]
    assert_sealed(done.stderr, others=1)


def test_perplexity(model_path, tmp_path):
    (tmp_path / "text").write_text(text(2100))
    words = "-f", tmp_path / "text", "-c", 512, "--kl-divergence-base", tmp_path / "base"
    stock = tool("llama-perplexity", model_path(), *words, "-dev", "none")
    assert said(stock.stderr) == ["idle, because of -dev none; llama-perplexity runs as in stock"]
    for _ in range(5):  # The tool can exit before its log thread has printed the summary.
        done = tool("llama-perplexity", model_path(), *words, "--kl-divergence", options=())
        if "Mean    KLD" in done.stdout:
            break
    (divergence,) = re.findall(r"Mean +KLD: +(\S+)", done.stdout)
    assert 1e-5 < float(divergence) < 8e-3
    assert_sealed(done.stderr)


def test_a_wrong_format(model_path):
    done = tool("llama-bench", model_path(), options=("--keys", "q4_0"), status=2)
    assert "q4_0" in said(done.stderr)[0]


@pytest.mark.parametrize(("layers", "kv_heads"), [(1, 2), (3, 2), (2, 4)])
def test_a_profile_for_another_model(model_path, tmp_path, layers, kv_heads):
    profile = write_profile(tmp_path / "other.json", ["fib4"] * layers, kv_heads)
    words = "-p", 64, "-n", 0, "-r", 1
    done = tool("llama-bench", model_path(), *words, options=("--profile", profile), status=1)
    assert "profile" in said(done.stderr)[0]


def test_the_tools_refuse_the_plugin_of_llama_cpp_python(model_path):
    done = tool("llama-server", model_path(), "--version", plugin=_build.plugin_path(), status=1)
    assert "make llama" in said(done.stderr)[0]


def test_llama_cpp_python_refuses_the_plugin_of_the_tools(monkeypatch):
    monkeypatch.setenv("KVSIFT_GGML_PLUGIN", PLUGIN)
    with pytest.raises(kvsift.Error, match="built for"):
        Device()

"""`python -m kvsift.tune`, and the texts that it reads."""

import re
import shutil

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import kvsift.transformers
from kvsift.tune import Tuner
from kvsift.tune.__main__ import main
from kvsift.tune._text import DEFAULT_TEXT, read_text, split_text
from kvsift.tune._tuner import DEFAULT_SPARSE_TOKENS
from tests.python.models import model

TEXT = "“It’s a naïve café,” she said — and left.\nThe price was £5.\n\n" * 20  # noqa: RUF001


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A saved model, with a token for each ASCII character and one that begins a text."""
    folder = tmp_path_factory.mktemp("models") / "tiny"
    vocabulary = {"<s>": 0, "<unk>": 1} | {chr(code): code - 30 for code in range(32, 127)}
    characters = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    characters.pre_tokenizer = pre_tokenizers.FixedLength(1)
    characters.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    PreTrainedTokenizerFast(tokenizer_object=characters, bos_token="<s>").save_pretrained(folder)
    model("llama", "sdpa", torch.bfloat16).save_pretrained(folder)
    return folder


def test_it_writes_a_profile_that_a_cache_loads(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main([str(folder), "--bits", "3.5", "--tokens", "300"])
    printed = capsys.readouterr().out
    for row in ("profile", "fib3", "fib4", "f16"):
        assert re.search(rf"^{row} +[\d.]+ +[\d.]+%( +[\d.]+){{3}}$", printed, re.MULTILINE)
    assert re.search("^bfloat16 noise .*\n\n(Safe|Usable|Not safe): ", printed, re.MULTILINE)
    assert (tmp_path / "tiny.kvsift.png").read_bytes().startswith(b"\x89PNG")

    profile = kvsift.Profile.load("tiny.kvsift.json")
    assert sum(int(layer.keys[3:]) + int(layer.values[3:]) for layer in profile.layers) == 14
    runner = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="kvsift")
    cache = kvsift.transformers.Cache(runner.config, profile="tiny.kvsift.json")
    runner.generate(torch.tensor([[5, 6]]), past_key_values=cache, max_new_tokens=1)
    assert cache.describe() == profile


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--text absent.txt", 'cannot read the text "absent.txt": No such file'),
        ("--text .", "Is a directory"),
        ("--text short.txt", "too short: it has 6 tokens"),
        ("--text binary", '"binary" is not plain text'),
        ("--text paper.pdf", '"paper.pdf" is not plain text'),
        ("--bits 1", "cannot be met"),
        ("-o absent/profile.json", "cannot write the profile"),
        ("-o short.txt/profile.json", "cannot write the profile .* Not a directory"),
        ("-o .", "not a plain file"),
        ("-o short.txt", '"short.txt" exists and is no profile'),
        ("--device abacus", "abacus"),
    ],
)
def test_it_explains_a_failure_and_writes_nothing(
    folder, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    files = {"short.txt": b"Short", "binary": bytes(range(256)) * 9, "paper.pdf": b"%PDF-1.7\n"}
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(SystemExit, match=message):
        main([str(folder), *arguments.split()])
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_fit_outlives_its_output_folder(folder, tmp_path, monkeypatch):
    output, fit = tmp_path / "out/profile.json", Tuner.fit
    output.parent.mkdir()
    kvsift.Profile([kvsift.ProfileLayer(1, 64)]).save(output)  # An earlier run's may be replaced.
    monkeypatch.setattr(Tuner, "fit", lambda *given: shutil.rmtree(output.parent) or fit(*given))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(folder)
    with pytest.raises(SystemExit, match=r"the profile is in .* instead"):
        main([".", "--tokens", "256", "-o", str(output)])
    (spare,) = tmp_path.glob("*/profile.json")
    kvsift.transformers.Cache(AutoConfig.from_pretrained(folder), profile=spare)  # Not named ".".


def test_a_folder_without_a_model_or_a_tokenizer_is_explained(tmp_path):
    with pytest.raises(SystemExit, match="cannot load the weights"):
        main([str(tmp_path)])
    model("gpt2", "sdpa").save_pretrained(tmp_path)
    with pytest.raises(SystemExit, match="tokenizer"):
        main([str(tmp_path)])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=repr)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_text_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "my text.txt"
    path.write_text(TEXT, encoding, newline=newline)
    assert read_text(path) == read_text(str(path)) == read_text(TEXT) == TEXT


def test_an_encoding_that_a_text_only_mentions_is_not_used(tmp_path):
    page = '<meta charset="iso-8859-1">\n' + TEXT
    (tmp_path / "page").write_text(page, "utf-8")
    assert read_text(tmp_path / "page") == page


def test_both_halves_begin_as_the_model_expects(folder):
    fitted, held_out = split_text(
        "!" * 300 + "#" * 300, AutoTokenizer.from_pretrained(folder), 2048
    )
    assert fitted.tolist() == [0] + [3] * 255
    assert held_out.tolist() == [0] + [3] * 45 + [5] * 210


def test_the_default_text_is_long_enough_for_a_budget():
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    halves = split_text(read_text(DEFAULT_TEXT), tokenizer, DEFAULT_SPARSE_TOKENS)
    assert [len(half) for half in halves] == [DEFAULT_SPARSE_TOKENS] * 2

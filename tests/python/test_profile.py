"""Profiles in Python. tests/api has the rules of the file."""

import json

import pytest

import kvsift
from kvsift import Profile, ProfileLayer


def test_a_profile_comes_back_and_is_plain_json(tmp_path):
    path = tmp_path / "model.json"
    sparse = ProfileLayer(1, 576, "fib5", "f16", value_dim=512, budget_share=0.05)
    profile = Profile([ProfileLayer(3, 64), None, sparse], model="é")
    profile.save(path)
    assert Profile.load(path) == profile
    assert Profile.load(str(path)).layers[2].keys == "fib5"

    edited = json.loads(path.read_bytes())
    del edited["model"]
    edited["layers"][0]["values"] = "fib3"
    path.write_text(json.dumps(edited, indent="\t", sort_keys=True), "utf-8-sig", newline="\r\n")
    assert Profile.load(path) == Profile([ProfileLayer(3, 64, values="fib3"), None, sparse])


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "layer_count is 0"),
        (3, "layers has type int"),
        ([None, "fib4"], r"layers\[1\] has type str"),
        ([ProfileLayer(0, 64)], r"layers\[0\].kv_heads is 0"),
        ([None, ProfileLayer(1, 64, "q4_0")], 'layer 1: keys is "q4_0"'),
        ([ProfileLayer(1, 64, budget_share=5)], "layer 0: budget_share is 5"),
    ],
)
def test_a_bad_profile_is_not_saved(tmp_path, layers, message):
    with pytest.raises(kvsift.Error, match=message):
        Profile(layers).save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_loading_raises_the_librarys_errors(tmp_path):
    path = tmp_path / "model.json"
    with pytest.raises(kvsift.Error, match=r"model\.json") as failure:
        Profile.load(path)
    assert failure.value.code == kvsift.Code.NOT_FOUND
    path.write_text('{"kvsift_profile": 1, "layers": [null, {"kv_heads": 1}]}')
    with pytest.raises(kvsift.Error, match=r'model\.json": layer 1: it has no "key_dim"'):
        Profile.load(path)

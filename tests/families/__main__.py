"""python -m tests.families [FAMILY...] prints each family's verdict, and fails if one is wrong."""

import collections
import multiprocessing
import sys
import textwrap
import warnings

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tests.families.compare import MATCHES, REFUSED, WRONG, compare

_LEAST_SHARE = 115 / 125  # Of the families that run on kvsift's attention.


def main(chosen: list[str]) -> int:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    workers = torch.get_num_threads()
    torch.set_num_threads(1)
    families = chosen or sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    compare("llama")  # Every fork then has what a first run imports.
    by_verdict = collections.defaultdict(list)
    with multiprocessing.get_context("fork").Pool(workers, maxtasksperchild=1) as pool:
        for family, result in zip(families, pool.imap(compare, families), strict=True):
            print(f"{family:<28}{result.verdict:<12}{result.detail}", flush=True)
            by_verdict[result.verdict].append(family)
    print(f"\ntransformers {transformers.__version__}")
    for verdict, own in by_verdict.items():
        line = f"{verdict} ({len(own)}): {', '.join(own)}"
        print(textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False))
    matched, refused = len(by_verdict[MATCHES]), len(by_verdict[REFUSED])
    too_few = not chosen and matched < _LEAST_SHARE * (matched + refused)
    return int(too_few or bool(by_verdict[WRONG]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

//! Rust gives the bytes that tests/bindings/fixture.c wrote.

use std::collections::BTreeMap;
use std::{env, fs};

use kvsift::*;

use crate::support::{array, context, floats, zeros, Array, DIM};

fn bytes<T: Element>(array: &Array<T>) -> Vec<u8> {
    unsafe { array.data.align_to::<u8>().1.to_vec() }
}

fn results(numbers: &[f32]) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let noise = |start: usize, shape: &[usize]| {
        Tensor::new(&numbers[start..][..shape.iter().product()], shape).unwrap()
    };
    let (context, mut found) = (context(), Vec::new());

    let options = CodecOptions { seed: 3, scale_rule: ScaleRule::Unbiased, ..Default::default() };
    let mut records = zeros::<u8>(&[16, 34]);
    Codec::new(&context, "fib4", DIM, options)?.encode(noise(0, &[16, DIM]), records.out())?;
    found.push(("records", records.data));

    let layer = Layer { values: Some("fib3"), index: Some("fib1"), ..Layer::new(2, DIM) };
    let size = CacheOptions { max_tokens: 1024, seed: 5, ..Default::default() };
    let mut sequence = Cache::new(&context, &[layer], size)?.sequence()?;
    sequence.append(0, noise(0, &[700, 2, DIM]), Some(noise(9001, &[700, 2, DIM])))?;
    let (mut output, mut lse) = (floats(&[3, 4, DIM]), floats(&[3, 4]));
    let step =
        AttendRows::new(noise(11, &[3, 4, DIM]), noise(13, &[3, 2, DIM]), noise(17, &[3, 2, DIM]));
    let options = AttendOptions {
        scale: 0.25,
        softcap: 5.0,
        sinks: Some(noise(7, &[4])),
        lse: Some(lse.out()),
        ..Default::default()
    };
    sequence.attend(0, step, options, output.out())?;
    found.extend([("dense", bytes(&output)), ("dense_lse", bytes(&lse))]);
    let sparse = SparseOptions { seed: 9, always: true, ..SparseOptions::new(Budget::Tokens(100)) };
    let (step, mut output) = (AttendRows::queries(noise(19, &[1, 4, DIM])), floats(&[1, 4, DIM]));
    sequence.attend_sparse(0, step, Default::default(), sparse, output.out())?;
    found.push(("sparse", bytes(&output)));
    let (metadata, token_ids) = (&[("user", "fixture")], &[4, 5, 6]);
    let labels = SaveOptions { model: "model", metadata, token_ids, ..Default::default() };
    found.push(("sequence", sequence.to_bytes(labels)?));

    let index = Index::new(&context, noise(0, &[500, 2, DIM]), None, Default::default())?;
    let query = index.prepare(noise(23, &[1, 4, DIM]), Scoring::Unquantised)?;
    let (mut scores, mut best) = (floats(&[1, 4, 10]), zeros::<i32>(&[2, 10]));
    index.search(&query, None, zeros::<i32>(&[1, 4, 10]).out(), Some(scores.out()), None)?;
    context.top_k(noise(0, &[2, 1000]), None, best.out(), None)?;
    found.extend([("search_scores", bytes(&scores)), ("top_k", bytes(&best))]);

    let keys = Keys::new(noise(0, &[90, 2, DIM]), noise(29, &[90, 2, DIM]));
    let alibi_slopes = Some(noise(31, &[4]));
    let options = AttendOptions { window: 40, chunk: 64, alibi_slopes, ..Default::default() };
    let (mut output, mut merged) = (floats(&[30, 4, DIM]), floats(&[2, 4, DIM]));
    context.attention(noise(37, &[30, 4, DIM]), &keys, options, output.out())?;
    context.merge_states(noise(0, &[3, 2, 4, DIM]), noise(41, &[3, 2, 4]), merged.out(), None)?;
    found.extend([("attention", bytes(&output)), ("merged", bytes(&merged))]);

    let adapter = Adapter { a: noise(43, &[8, DIM]), b: noise(47, &[48, 8]), alpha: 16.0 };
    let (x, mut y) = (noise(53, &[2, DIM]), floats(&[2, 48]));
    context.gemv(noise(0, &[48, DIM]), x, y.out())?;
    context.lora(&[adapter], None, x, y.out())?;
    found.push(("adapted", bytes(&y)));

    let (table, cutoff) = (array(&[2, 0, 1], &[1, 3]), array(&[40, 45], &[2]));
    let entries = EntryPages::new(noise(0, &[3, 16, DIM]), table.view());
    let rows = IndexerRows::new(noise(59, &[2, 4, DIM]), noise(61, &[2, 4]));
    let rows = IndexerRows { cutoff: Some(cutoff.view()), ..rows };
    let (mut chosen, mut output) = (zeros::<i32>(&[2, 8]), floats(&[2, 4, DIM]));
    context.indexer_top_k(&rows, None, &entries, chosen.out(), None)?;
    let keys = LatentKeys { entries: Some(entries), ..Default::default() };
    let (indices, sinks) = (Some(chosen.view()), Some(noise(67, &[4])));
    let options = LatentOptions { indices, sinks, ..Default::default() };
    context.attention_latent(noise(71, &[2, 4, DIM]), None, &keys, options, output.out())?;
    found.extend([("entries", bytes(&chosen)), ("latent", bytes(&output))]);
    Ok(found)
}

#[test]
#[ignore = "needs the fixture that `make test-bindings` writes"]
fn rust_gives_the_bytes_that_c_does() -> Result<()> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(env::var("KVSIFT_FIXTURE").unwrap()).unwrap().map(|e| e.unwrap()) {
        files.insert(entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    }
    let noise = files.remove("noise").unwrap();
    let noise = Vec::from_iter(noise.chunks(4).map(|x| f32::from_ne_bytes(x.try_into().unwrap())));
    for (name, found) in results(&noise)? {
        assert!(files.remove(name) == Some(found), "{name} differs");
    }
    assert!(files.is_empty(), "not checked: {:?}", files.keys());
    Ok(())
}

//! Rust's side of tests/bench/features.py, which describes the calls and the protocol.

use std::error::Error;
use std::time::Instant;

use kvsift::*;

const BEST: usize = 16;
const RANK: usize = 8;
const SLOTS: usize = 16;
const WINDOW: usize = 128;
const RATIO: usize = 4;
const PAGE: usize = 64;

fn first<'a, T: Element>(data: &'a [T], shape: &[usize]) -> Tensor<'a> {
    Tensor::new(&data[..shape.iter().product()], shape).unwrap()
}

fn first_mut<'a, T: Element>(data: &'a mut [T], shape: &[usize]) -> TensorMut<'a> {
    TensorMut::new(&mut data[..shape.iter().product()], shape).unwrap()
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let sizes: Vec<usize> = std::env::args().filter_map(|size| size.parse().ok()).collect();
    let [tokens, heads, q_heads, dim, rows, batch] = sizes[..] else { Err("give six sizes")? };
    let count = 2 * (tokens * heads + rows * q_heads) * dim;
    let hashes = (0..count as u32).map(|i| i.wrapping_mul(2654435761));
    let data: Vec<f32> = hashes
        .map(|hash| ((hash ^ hash >> 15).wrapping_mul(2246822519) >> 16) as f32 / 32768.0 - 1.0)
        .collect();
    let (mut output, mut values) = (vec![0.0_f32; count], vec![0.0_f32; count]);
    let (mut room, mut chosen) = (vec![0_u8; 4 * (count + (1 << 22))], vec![0_i32; q_heads * BEST]);
    let ids: Vec<i32> = (0..tokens as i32).collect();
    let counting: Vec<usize> = (0..tokens).collect();
    let input = |shape: &[usize]| first(&data, shape);
    let keys = |count| input(&[count, heads, dim]);
    let new_rows = |count| AttendRows::new(input(&[count, q_heads, dim]), keys(count), keys(count));
    let dense = || Keys::new(input(&[1, tokens, heads, dim]), input(&[1, tokens, heads, dim]));
    let no_append = || AttendOptions { no_append: true, ..Default::default() };
    let prompt = Prompt { token_ids: &ids, ..Default::default() };

    let context = Context::new(ContextOptions { threads: 1, ..Default::default() })?;
    let layer = Layer { index: Some("fib1"), ..Layer::new(heads, dim) };
    let size = CacheOptions { budget_bytes: 1 << 30, ..Default::default() };
    let cache = Cache::new(&context, &[layer], size)?;
    let entry_layers = [
        Layer { ratio: 1, window: WINDOW, ..Layer::new(1, dim) },
        Layer { ratio: RATIO, ..Layer::new(1, dim) },
    ];
    let entry_cache = Cache::new(&context, &entry_layers, size)?;
    let filled = || -> Result<Sequence> {
        let mut made = cache.sequence()?;
        made.append(0, keys(tokens), Some(keys(tokens)))?;
        Ok(made)
    };
    let compressed = || -> Result<Sequence> {
        let mut made = entry_cache.sequence()?;
        made.append(0, input(&[tokens, 1, dim]), None)?;
        let raw = input(&[tokens, 2 * dim]);
        let raw = CompressorRows { values: raw, gates: raw, bias: None };
        made.batch().compress(1, raw, &Transform::default())?;
        Ok(made)
    };
    let indexed = || Index::new(&context, keys(tokens), None, Default::default());
    let (mut sequence, mut entries, mut index) = (filled()?, compressed()?, indexed()?);
    sequence.publish(&prompt)?;
    let mut saved = sequence.to_bytes(Default::default())?;
    let mut forks = (0..batch).map(|_| sequence.fork()).collect::<Result<Vec<_>>>()?;
    let limits = StepOptions { max_batch: batch, max_keys: tokens + 1, ..Default::default() };
    let (mut step, stream) = (Step::new(&cache, limits)?, Stream::new(&context)?);
    let format = PageFormat::new(&context, layer, Default::default())?;
    let page_bytes = format.info()?.sealed_page_bytes;
    let shape = PlanShape {
        max_batch: 1,
        max_queries: 1,
        max_keys: tokens,
        q_heads,
        kv_heads: heads,
        key_dim: dim,
        keys: "f32",
        ..Default::default()
    };
    let plan = Plan::new(&context.device_info()?, shape)?;
    let workspace_bytes = plan.info()?.workspace_bytes;
    let codec = Codec::new(&context, "fib4", dim, Default::default())?;
    let record_bytes = codec.info()?.record_bytes;

    let mut call = |name: &str, out: &mut [f32]| -> Result<()> {
        let (one, many, each) = ([1, q_heads, dim], [rows, q_heads, dim], [batch, q_heads, dim]);
        let padded = [1, 1, q_heads, dim];
        match name {
            "decode" => sequence.attend(0, new_rows(1), no_append(), first_mut(out, &one)),
            "chunk" => sequence.attend(0, new_rows(rows), no_append(), first_mut(out, &many)),
            "sample" => {
                let sparse = SparseOptions::new(Budget::Share(0.05));
                sequence.attend_sparse(0, new_rows(1), no_append(), sparse, first_mut(out, &one))
            }
            "batch" => {
                let mut all = Batch::new(&mut forks).with_offsets(&counting[..=batch]);
                all.attend(0, new_rows(batch), no_append(), first_mut(out, &each))
            }
            "step" => {
                step.run(&mut Batch::new(&mut forks), &stream, |mut layers| {
                    layers.append(0, keys(batch), Some(keys(batch)))?;
                    layers.attend(0, input(&each), Default::default(), None, first_mut(out, &each))
                })?;
                forks.iter_mut().try_for_each(|fork| fork.truncate(tokens))
            }
            "append" => filled().map(drop),
            "fork" => sequence.fork().map(drop),
            "read" => {
                let all = [tokens, heads, dim];
                sequence.read(0, 0, Some(first_mut(out, &all)), Some(first_mut(&mut values, &all)))
            }
            "save" => sequence.to_bytes(Default::default()).map(|bytes| saved = bytes),
            "load" => cache.load(&File::from_bytes(&saved)?, Default::default()).map(drop),
            "prefix" => cache.find_prefix(&prompt).map(drop),
            "int8" => {
                let options = AttendOptions { precision: Precision::Int8, ..Default::default() };
                let shape = [1, rows, q_heads, dim];
                context.attention(input(&shape), &dense(), options, first_mut(out, &shape))
            }
            "pages" => {
                let pages = tokens / SLOTS;
                let (pool, length) = (input(&[pages, SLOTS, heads, dim]), [(pages * SLOTS) as i32]);
                let keys = Keys {
                    lengths: Some(first(&length, &[1])),
                    page_table: Some(first(&ids, &[1, pages])),
                    ..Keys::new(pool, pool)
                };
                context.attention(
                    input(&padded),
                    &keys,
                    Default::default(),
                    first_mut(out, &padded),
                )
            }
            "plan" => {
                let (room, out) =
                    (first_mut(&mut room, &[workspace_bytes]), first_mut(out, &padded));
                plan.run(&context, input(&padded), &dense(), Default::default(), room, out)
            }
            "seal" => {
                let pages = &counting[..tokens / PAGE];
                let pool = input(&[pages.len(), PAGE, heads, dim]);
                let sealed = first_mut(&mut room, &[pages.len(), page_bytes]);
                format.seal(pool, Some(pool), pages, pages, sealed)
            }
            "encode" => {
                codec.encode(input(&[tokens, dim]), first_mut(&mut room, &[tokens, record_bytes]))
            }
            "index" => indexed().map(|made| index = made),
            "search" => {
                let (query, best) =
                    (index.prepare(input(&one), Default::default())?, [1, q_heads, BEST]);
                let scores = Some(first_mut(out, &best));
                index.search(&query, None, first_mut(&mut chosen, &best), scores, None)
            }
            "top-k" => {
                let (scores, best) = (input(&[q_heads, tokens]), [q_heads, BEST]);
                context.top_k(
                    scores,
                    None,
                    first_mut(&mut chosen, &best),
                    Some(first_mut(out, &best)),
                )
            }
            "gemv" => {
                let (a, x) = (input(&[tokens, heads * dim]), input(&[heads * dim]));
                context.gemv(a, x, first_mut(out, &[tokens]))
            }
            "lora" => {
                let adapter =
                    Adapter { a: input(&[RANK, dim]), b: input(&[tokens, RANK]), alpha: 1.0 };
                context.lora(&[adapter], None, input(&[dim]), first_mut(out, &[tokens]))
            }
            "merge" => {
                let (outputs, lses) = (input(&[2, rows, q_heads, dim]), input(&[2, rows, q_heads]));
                context.merge_states(outputs, lses, first_mut(out, &many), None)
            }
            "compress" => compressed().map(|made| entries = made),
            "indexer" => {
                let row = IndexerRows::new(input(&one), input(&[1, q_heads]));
                let (indices, scores) =
                    (first_mut(&mut chosen, &[1, BEST]), first_mut(out, &[1, BEST]));
                entries.batch().indexer_top_k(1, &row, indices, Some(scores))
            }
            "latent" => {
                let layers = LatentLayers { window: Some(0), entries: Some(1) };
                let out = first_mut(out, &one);
                entries.batch().attend_latent(layers, input(&one), None, Default::default(), out)
            }
            _ => panic!("there is no feature {name}"),
        }
    };

    for line in std::io::stdin().lines() {
        let line = line?;
        let (calls, name) = line.split_once(' ').ok_or("give a count and a name")?;
        let calls: u32 = calls.parse()?;
        output[0] = 0.0;
        let start = Instant::now();
        for _ in 0..calls {
            call(name, &mut output)?;
        }
        println!("{} {}", start.elapsed().as_nanos() as f64 / f64::from(calls), output[0]);
    }
    Ok(())
}

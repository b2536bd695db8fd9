//! Prefills a prompt, decodes two branches of it together, samples, saves and loads.
//! A model would supply q, k and v. docs/rust.md walks through it.

use kvsift::{AttendOptions, Batch, Budget, Cache, CacheOptions, Code, Context, File, Layer};
use kvsift::{AttendRows, LoadOptions, SaveOptions, SparseOptions, Tensor, TensorMut};

const PROMPT: usize = 1000;

fn numbers(count: usize) -> Vec<f32> {
    (0..count).map(|i| (i as f32).sin()).collect()
}

fn main() -> kvsift::Result<()> {
    let (q, k, v) = (numbers(PROMPT * 8 * 64), numbers(PROMPT * 2 * 64), numbers(PROMPT * 2 * 64));
    let mut out = vec![0.0_f32; q.len()];

    let context = Context::new(Default::default())?;
    let layer = Layer { index: Some("fib1"), ..Layer::new(2, 64) };
    let options = CacheOptions { max_tokens: 32768, ..Default::default() };
    let cache = Cache::new(&context, &[layer], options)?;
    let mut sequence = cache.sequence()?;

    // q, k, v and out are slices of f32, laid out as [tokens, heads, head size].
    let prompt = AttendRows::new(
        Tensor::new(&q, &[PROMPT, 8, 64])?,
        Tensor::new(&k, &[PROMPT, 2, 64])?,
        Tensor::new(&v, &[PROMPT, 2, 64])?,
    );
    let output = TensorMut::new(&mut out, &[PROMPT, 8, 64])?;
    sequence.attend(0, prompt, AttendOptions::default(), output)?;

    let mut branch = sequence.fork()?;
    let rows = AttendRows::new(
        Tensor::new(&q[..2 * 8 * 64], &[2, 8, 64])?,
        Tensor::new(&k[..2 * 2 * 64], &[2, 2, 64])?,
        Tensor::new(&v[..2 * 2 * 64], &[2, 2, 64])?,
    );
    let mut batch = Batch::new([&mut sequence, &mut branch]).with_offsets(&[0, 1, 2]);
    batch.reserve(&[1, 1])?;
    let mut output = TensorMut::new(&mut out[..2 * 8 * 64], &[2, 8, 64])?;
    batch.attend(0, rows, AttendOptions::default(), output.reborrow())?;

    let sparse = SparseOptions::new(Budget::Share(0.05));
    batch.attend_sparse(0, rows, AttendOptions::default(), sparse, output)?;

    let bytes = sequence.to_bytes(SaveOptions { model: "tour", ..Default::default() })?;
    let file = File::from_bytes(&bytes)?;
    let loaded = cache.load(&file, LoadOptions { model: "tour", ..Default::default() })?;

    let error = branch.truncate(5000).unwrap_err();
    assert_eq!(error.code(), Code::OutOfRange);

    println!("{error}");
    println!("loaded {} tokens; {} sequences", loaded.length(0)?, cache.usage()?.sequences);
    assert_eq!(loaded.length(0)?, PROMPT + 2);
    Ok(())
}

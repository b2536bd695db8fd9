//! Rust's side of tests/bench/sections/overhead.py. For each count that it reads, it makes that
//! many calls, then prints the nanoseconds that each took and the first value of the output.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use kvsift::{AttendOptions, Cache, CacheOptions, Context, ContextOptions, Layer};
use kvsift::{AttendRows, Tensor, TensorMut};

const TOKENS: usize = 16;
const HEADS: usize = 4;
const DIM: usize = 64;

fn main() -> Result<(), Box<dyn Error>> {
    let context = Context::new(ContextOptions { threads: 1, ..Default::default() })?;
    let size = CacheOptions { max_tokens: 1024, ..Default::default() };
    let mut sequence = Cache::new(&context, &[Layer::new(1, DIM)], size)?.sequence()?;
    let data: Vec<f32> = (0..TOKENS * DIM).map(|i| (i % 7) as f32 / 8.0).collect();
    let cached = Tensor::new(&data, &[TOKENS, 1, DIM])?;
    sequence.append(0, cached, Some(cached))?;
    let (q, k, v) = (data[..HEADS * DIM].to_vec(), data[..DIM].to_vec(), data[..DIM].to_vec());
    let mut output = vec![0.0_f32; HEADS * DIM];

    for line in std::io::stdin().lines() {
        let calls: u32 = line?.parse()?;
        let start = Instant::now();
        for _ in 0..calls {
            let rows = black_box(1);
            let step = AttendRows::new(
                Tensor::new(&q, &[rows, HEADS, DIM])?,
                Tensor::new(&k, &[rows, 1, DIM])?,
                Tensor::new(&v, &[rows, 1, DIM])?,
            );
            let options = AttendOptions { no_append: true, ..Default::default() };
            sequence.attend(0, step, options, TensorMut::new(&mut output, &[rows, HEADS, DIM])?)?;
        }
        println!("{} {}", start.elapsed().as_nanos() as f64 / f64::from(calls), output[0]);
    }
    Ok(())
}

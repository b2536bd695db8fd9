//! Decodes two sequences on a GPU, replaying one graph. The argument is "cuda" or "hip".
//! docs/rust.md walks through it.

use kvsift::{AttendOptions, Batch, Buffer, Cache, CacheOptions, Context, ContextOptions, Graph};
use kvsift::{Layer, Step, StepOptions, Stream};

fn main() -> kvsift::Result<()> {
    let device = std::env::args().nth(1).unwrap_or("cuda".into());
    let tokens: Vec<f32> = (0..2 * 64).map(|i| (i as f32).sin()).collect();

    let context = Context::new(ContextOptions { device: Some(&device), ..Default::default() })?;
    let stream = Stream::new(&context)?;
    let mut rows = Buffer::from_slice(&stream, &tokens)?;
    let mut out = Buffer::<f32>::zeros(&stream, 2 * 64)?;

    let options = CacheOptions { max_tokens: 1024, ..Default::default() };
    let cache = Cache::new(&context, &[Layer::new(1, 64)], options)?;
    let (mut first, mut second) = (cache.sequence()?, cache.sequence()?);

    let limits = StepOptions { max_batch: 2, max_keys: 512, ..Default::default() };
    let mut step = Step::new(&cache, limits)?;
    let mut graph = Graph::capture(&context, |_| {
        let (mut layers, new) = (step.layers(), rows.view(&[2, 1, 64])?);
        layers.append(0, new, Some(new))?;
        layers.attend(0, new, AttendOptions::default(), None, out.view_mut(&[2, 1, 64])?)
    })?;
    for _ in 0..3 {
        rows.upload(0, &tokens)?;
        let mut batch = Batch::new([&mut first, &mut second]);
        step.run(&mut batch, &stream, |mut layers| layers.launch(&mut graph))?;
    }
    stream.check()?;
    let output = out.to_vec()?;

    println!("{} tokens each on {}", first.length(0)?, stream.device());
    assert!(output.iter().zip(&tokens).all(|(found, token)| (found - token).abs() < 0.01));
    Ok(())
}

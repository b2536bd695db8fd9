//! The ignored tests run on the GPU, real or emulated, that KVSIFT_TEST_DEVICE names.

use std::panic::{catch_unwind, AssertUnwindSafe};

use kvsift::*;

use crate::support::*;

fn gpu_with(disabled_kernels: Kernels) -> Context {
    let device = std::env::var("KVSIFT_TEST_DEVICE").expect("KVSIFT_TEST_DEVICE should name a GPU");
    Context::new(ContextOptions { device: Some(&device), disabled_kernels, ..Default::default() })
        .unwrap()
}

fn gpu() -> Context {
    gpu_with(Kernels::default())
}

fn exact_cache(context: &Context) -> Cache {
    cache_of(context, &[Layer { keys: Some("f32"), values: Some("f32"), ..Layer::new(1, DIM) }])
}

fn copies_on(context: &Context) -> Result<()> {
    let (first, second) = (Stream::new(context)?, Stream::new(context)?);
    let mut buffer = Buffer::<i32>::zeros(&first, 3000)?;
    let source = Buffer::from_slice(&first, &[1, 2, 3, 4])?;
    buffer.upload(2998, &[8, 9])?;
    buffer.copy_from(1, &source, 1..4)?;
    buffer.move_to(&second)?;
    drop(first);
    let (all, mut last) = (buffer.to_vec()?, [0; 2]);
    buffer.download(2998, &mut last)?;
    assert_eq!((&all[..5], last, all.iter().sum()), (&[0, 2, 3, 4, 0][..], [8, 9], 26));
    assert_fails(buffer.upload(2999, &[8, 9]), Code::OutOfRange, "do not fit in 3000");
    assert_fails(buffer.download(usize::MAX, &mut last), Code::OutOfRange, "do not fit");
    assert_fails(buffer.view(&[3001]), Code::InvalidArgument, "spans 3001");
    assert_fails(Buffer::<f32>::zeros(&second, usize::MAX), Code::InvalidArgument, "bytes");
    assert!(Buffer::<bool>::zeros(&second, 0)?.to_vec()?.is_empty());
    Ok(())
}

/// Each token is its own query, key and value.
fn steps_on(context: &Context, replays: bool) -> Result<()> {
    let (stream, cache) = (Stream::new(context)?, exact_cache(context));
    let tokens = noise(1, &[66, DIM]).data;
    let (mut long, mut short) = (cache.sequence()?, cache.sequence()?);
    let prompt = Buffer::from_slice(&stream, &tokens)?;
    let prompt = prompt.part(0..63 * DIM, &[63, 1, DIM], None)?;
    long.append(0, prompt, Some(prompt))?;

    let mut step =
        Step::new(&cache, StepOptions { max_batch: 2, max_keys: 99, ..Default::default() })?;
    let (mut rows, mut out) = (Buffer::zeros(&stream, 2 * DIM)?, Buffer::zeros(&stream, 2 * DIM)?);
    let forward = |mut layers: Layers, rows: &Buffer<f32>, out: &mut Buffer<f32>| {
        let new = rows.view(&[2, 1, DIM])?;
        layers.append(0, new, Some(new))?;
        layers.attend(0, new, Default::default(), None, out.view_mut(&[2, 1, DIM])?)
    };
    let record = || Graph::capture(context, |_| forward(step.layers(), &rows, &mut out));
    let mut graph = replays.then(record).transpose()?;
    if let Some(graph) = &mut graph {
        assert_fails(graph.launch(&stream), Code::FailedPrecondition, "recorded a step");
    }
    for count in [1, 2, 2] {
        let members = [&mut long, &mut short].into_iter().take(count).rev();
        let members: Vec<_> = members.collect();
        let lengths: Vec<_> = members.iter().map(|member| member.length(0).unwrap()).collect();
        for (row, &length) in lengths.iter().enumerate() {
            rows.upload(row * DIM, &tokens[length * DIM..][..DIM])?;
        }
        step.run(&mut Batch::new(members), &stream, |mut layers| match &mut graph {
            Some(graph) => layers.launch(graph),
            None => forward(layers, &rows, &mut out),
        })?;
        for (found, &length) in out.to_vec()?.chunks(DIM).zip(&lengths) {
            let seen: Vec<_> = (0..=length).collect();
            assert_near(
                found,
                &reference(&tokens[length * DIM..][..DIM], &tokens, &tokens, &seen),
                1e-5,
            );
        }
    }
    let panics = || step.run(&mut short.batch(), &stream, |_| -> Result<()> { panic!("a layer") });
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    assert_eq!(short.length(0)?, 2);
    if replays {
        assert_fails(stream.check(), Code::InvalidArgument, "not launched");
    } else {
        let nothing = step.run(&mut short.batch(), &stream, |_| Ok(()));
        assert_fails(nothing, Code::FailedPrecondition, "zeros");
        assert_eq!(short.length(0)?, 2);
    }
    stream.check()
}

#[test]
fn a_cpu_has_buffers_and_steps_but_no_graphs() -> Result<()> {
    copies_on(&context())?;
    assert_fails(Graph::capture(&context(), |_| Ok(())), Code::Unimplemented, "");
    steps_on(&context(), false)
}

#[test]
#[ignore = "needs a GPU"]
fn buffers_are_copied_in_stream_order() -> Result<()> {
    copies_on(&gpu())
}

#[test]
#[ignore = "needs a GPU"]
fn one_graph_serves_every_batch() -> Result<()> {
    steps_on(&gpu(), false)?;
    steps_on(&gpu(), true)
}

#[test]
#[ignore = "needs a GPU"]
fn a_context_describes_its_gpu() -> Result<()> {
    let context = gpu_with(Kernels::DECODE | Kernels::GEMV);
    let (info, memory) = (context.device_info()?, context.memory()?);
    assert!(info.disabled_kernels.contains(Kernels::DECODE | Kernels::GEMV));
    assert!(info.failed_kernels.is_empty() && !info.name.is_empty());
    assert!(info.kind != DeviceType::Cpu && 0 < memory.free && memory.free <= memory.total);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_call_goes_to_the_stream_of_its_tensors() -> Result<()> {
    let context = gpu();
    let (ours, theirs) = (Stream::new(&context)?, Stream::new(&context)?);
    // SAFETY: `theirs` outlives it.
    let borrowed = unsafe { Stream::from_raw(&context, theirs.as_ptr()) }?;
    let scores = Buffer::from_slice(&ours, &[1.0_f32, 7.0, 4.0])?;
    let mut best = Buffer::<i32>::zeros(&borrowed, 2)?;
    let view = scores.view(&[1, 3])?;
    let mixed = context.top_k(view, None, best.view_mut(&[1, 2])?, None);
    assert_fails(mixed, Code::InvalidArgument, "different streams");
    theirs.wait(&ours)?;
    context.top_k(view.on(&theirs)?, None, best.view_mut(&[1, 2])?, None)?;
    drop(scores); // The kernel may not have begun.
    assert_eq!(best.to_vec()?, [1, 2]);

    let host = floats(&[1, 3]);
    assert_fails(host.view().on(&ours), Code::InvalidArgument, "is on cpu");
    let on_host = context.top_k(host.view(), None, best.view_mut(&[1, 2])?, None);
    assert_fails(on_host, Code::InvalidArgument, "device");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_keeps_what_it_recorded_and_a_failed_one_leaves_nothing() -> Result<()> {
    let (context, vectors) = (gpu(), noise(1, &[2, DIM]));
    let stream = Stream::new(&context)?;
    let codec = Codec::new(&context, "fib4", DIM, Default::default())?;
    let input = Buffer::from_slice(&stream, &vectors.data)?;
    let mut records = Buffer::<u8>::zeros(&stream, 2 * 34)?;
    let reads = Graph::capture(&context, |_| input.to_vec().map(drop));
    assert_fails(reads, Code::FailedPrecondition, "captured");
    let mut graph = Graph::capture(&context, |_| {
        codec.encode(input.view(&[2, DIM])?, records.view_mut(&[2, 34])?)
    })?;
    drop((codec, input, context));
    assert_eq!(records.to_vec()?, [0; 68]);
    graph.launch(&stream)?;

    let mut expected = zeros::<u8>(&[2, 34]);
    let on_cpu = Codec::new(&crate::support::context(), "fib4", DIM, Default::default())?;
    on_cpu.encode(vectors.view(), expected.out())?;
    assert_eq!(records.to_vec()?, expected.data);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn files_follow_their_stream_and_bad_contents_set_the_status() -> Result<()> {
    let (context, tokens) = (gpu(), noise(1, &[5, 1, DIM]));
    let (stream, cache) = (Stream::new(&context)?, exact_cache(&context));
    let (mut sequence, mut rows) = (cache.sequence()?, Buffer::from_slice(&stream, &tokens.data)?);
    sequence.append(0, rows.view(&[5, 1, DIM])?, Some(rows.view(&[5, 1, DIM])?))?;
    let bytes = sequence.to_bytes(SaveOptions { stream: Some(&stream), ..Default::default() })?;
    let options = LoadOptions { stream: Some(&stream), ..Default::default() };
    let loaded = cache.load(&File::from_bytes(&bytes)?, options)?;
    let mut keys = Buffer::<f32>::zeros(&stream, 5 * DIM)?;
    loaded.read(0, 0, Some(keys.view_mut(&[5, 1, DIM])?), None)?;
    assert_eq!(keys.to_vec()?, tokens.data);

    rows.upload(3, &[f32::NAN])?;
    sequence.append(0, rows.view(&[5, 1, DIM])?, Some(keys.view(&[5, 1, DIM])?))?;
    stream.synchronize()?;
    assert_fails(stream.check(), Code::InvalidArgument, "finite");
    stream.check()
}

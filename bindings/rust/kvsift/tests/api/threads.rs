use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;
use std::thread;

use kvsift::*;

use crate::support::*;

#[test]
fn threads_share_a_cache_and_read_one_sequence() {
    fn shared<T: Send + Sync>() {}
    shared::<(Context, Codec, Cache, Sequence, Batch, Index, Query, PageFormat)>();
    shared::<(Plan, Run, File, Tensor, TensorMut, Error)>();

    let cache = cache_of(&Context::new(Default::default()).unwrap(), &[indexed_layer()]);
    let common = filled(&cache, 300);
    let expected = answer(&common);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                assert_near(&answer(&common), &expected, 1e-5);
                assert_near(&answer(&common.fork().unwrap()), &expected, 1e-5);
                let prompt = Prompt { token_ids: &[7; 300], ..Default::default() };
                assert_eq!(common.publish(&prompt), Ok(300));
                assert_near(&answer(&filled(&cache, 300)), &expected, 1e-5);
            });
        }
    });
}

#[test]
fn a_context_describes_itself() -> Result<()> {
    let slowest = instruction_sets().pop().unwrap();
    let options =
        ContextOptions { threads: 3, instruction_set: Some(&slowest), ..Default::default() };
    let context = Context::new(options)?;
    let device = context.device_info()?;
    assert_eq!((context.threads(), context.instruction_set()), (3, slowest.clone()));
    assert_eq!(
        (device.kind, device.processors, &device.architecture),
        (DeviceType::Cpu, 3, &slowest)
    );
    assert_eq!(device.supports("fib4", 128)?, Support::Tuned);
    assert_eq!(device.supports("fib4", 2048)?, Support::Unsupported);
    assert_eq!(version(), env!("CARGO_PKG_VERSION"));
    Ok(())
}

#[test]
fn a_host_s_parallel_for_lives_as_long_as_any_handle_and_may_misbehave() {
    let expected = answer(&filled(&cache_of(&context(), &[indexed_layer()]), 3000));
    let hosts: [fn(&(dyn Fn() + Sync)); 3] = [
        |work| thread::scope(|scope| drop([scope.spawn(work), scope.spawn(work)])),
        |_| {},
        |_| panic!("from the host"),
    ];
    for host in hosts {
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        let parallel_for = Some(ParallelFor::new(move |_, work| {
            counted.fetch_add(1, Ordering::Relaxed);
            host(work);
        }));
        let context =
            Context::new(ContextOptions { threads: 2, parallel_for, ..Default::default() });
        let cache = cache_of(&context.unwrap(), &[indexed_layer()]);
        let sequence = filled(&cache, 3000);
        drop(cache);
        assert_near(&answer(&sequence), &expected, 0.015);
        assert!(calls.load(Ordering::Relaxed) > 0 && Arc::strong_count(&calls) == 2);
        drop(sequence);
        assert_eq!(Arc::strong_count(&calls), 1);
    }
}

#[test]
fn a_plan_runs_whole_or_in_parts_on_the_caller_s_threads() -> Result<()> {
    let context = context();
    let shape = PlanShape {
        max_batch: 1,
        max_keys: 1000,
        q_heads: 1,
        kv_heads: 1,
        key_dim: DIM,
        keys: "f32",
        ..Default::default()
    };
    let plan = Plan::new(&DeviceInfo { processors: 3, ..context.device_info()? }, shape)?;
    let info = plan.info()?;
    assert_eq!((info.max_keys, info.parts), (1000, 3));
    let (q, k, v) = (noise(1, &[1, 1, DIM]), noise(2, &[1000, 1, DIM]), noise(3, &[1000, 1, DIM]));
    let expected = reference(&q.data, &k.data, &v.data, &Vec::from_iter(0..1000));
    let (keys, mut memory) = (Keys::new(k.view(), v.view()), zeros::<u8>(&[info.workspace_bytes]));
    let (mut whole, mut parts) = (floats(&[1, 1, DIM]), floats(&[1, 1, DIM]));
    plan.run(&context, q.view(), &keys, Default::default(), memory.out(), whole.out())?;
    let run =
        &plan.begin(&context, q.view(), &keys, Default::default(), memory.out(), parts.out())?;
    thread::scope(|scope| {
        for part in 0..info.parts {
            scope.spawn(move || run.run_part(part).unwrap());
        }
    });
    assert_fails(run.run_part(0), Code::FailedPrecondition, "part");
    assert_near(&whole.data, &expected, 1e-5);
    assert_near(&parts.data, &expected, 1e-5);
    Ok(())
}

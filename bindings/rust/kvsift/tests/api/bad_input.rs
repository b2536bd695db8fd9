use kvsift::Code::*;
use kvsift::*;

use crate::support::*;

#[test]
fn bad_tensors_get_the_c_message_and_change_nothing() -> Result<()> {
    let mut sequence = filled(&cache_of(&context(), &[indexed_layer()]), 10);
    let before = answer(&sequence);
    let good = noise(1, &[1, 1, DIM]);
    let (narrow, integers) = (floats(&[1, 1, 8]), zeros::<i32>(&[1, 1, DIM]));
    let raw = |device, shape: &[usize]| unsafe {
        Tensor::from_raw_parts(good.data.as_ptr().cast(), device, DType::F32, shape, None)
    };
    for (keys, words) in [
        (narrow.view(), "keys has shape [1, 1, 8]"),
        (integers.view(), "keys has type int32"),
        (raw(Device { kind: DeviceType::Cuda, id: 0 }, &[1, 1, DIM])?, "keys is on device"),
        (raw(Device::default(), &[1 << 60, 1, DIM])?, "keys is too large"),
    ] {
        let step = AttendRows::new(good.view(), keys, good.view());
        let result = sequence.attend(0, step, Default::default(), floats(&[1, 1, DIM]).out());
        assert_fails(result, InvalidArgument, words);
        assert_eq!(answer(&sequence), before);
    }
    Ok(())
}

#[test]
fn impossible_sizes_are_errors() {
    let context = context();
    let huge = CacheOptions { max_tokens: usize::MAX, ..Default::default() };
    assert_fails(Cache::new(&context, &[indexed_layer()], huge), InvalidArgument, "max_tokens");
    let mut sequence = cache_of(&context, &[indexed_layer()]).sequence().unwrap();
    assert_fails(sequence.reserve(1 << 30), ResourceExhausted, "bytes");
    assert_fails(sequence.length(usize::MAX), OutOfRange, "layer");
    assert_eq!(sequence.reserve(1), Ok(()));
}

#[test]
fn a_view_must_fit_its_slice() {
    let data = &mut [0.0_f32; 12];
    assert_fails(Tensor::new(data, &[4, 4]), InvalidArgument, "spans 16 elements");
    assert_fails(TensorMut::new(data, &[2, 4]), InvalidArgument, "the slice has 12");
    assert_fails(Tensor::new(data, &[1 << 62, 4, 3]), InvalidArgument, "overflows");
    assert_fails(Tensor::new(data, &[1, 1, 1, 1, 12]), InvalidArgument, "1 to 4 axes");
    assert_fails(TensorMut::strided(data, &[2, 4], &[9, 1]), InvalidArgument, "spans 13");
    assert_fails(Tensor::strided(data, &[2, 4], &[usize::MAX, 1]), InvalidArgument, "overflows");
    assert_fails(Tensor::strided(data, &[2, 4], &[4]), InvalidArgument, "2 axes");
    assert!(Tensor::strided(data, &[2, 4], &[8, 1]).is_ok());
    assert!(Tensor::new(&data[..0], &[0, 4]).is_ok());
}

#[test]
fn lists_and_text_are_checked_before_c_reads_them() {
    let context = context();
    let mut sequence = filled(&cache_of(&context, &[indexed_layer()]), 10);
    let row = noise(1, &[1, 1, DIM]);
    let short = sequence.batch().with_offsets(&[0]).append(0, row.view(), Some(row.view()));
    assert_fails(short, InvalidArgument, "offsets has 1 elements; it must have 2");
    assert_fails(sequence.batch().reserve(&[]), InvalidArgument, "tokens has 0");
    let options = AttendOptions { kv_offsets: Some(&[0]), ..Default::default() };
    let step = AttendRows::new(row.view(), row.view(), row.view());
    let short = sequence.attend(0, step, options, floats(&[1, 1, DIM]).out());
    assert_fails(short, InvalidArgument, "kv_offsets has 1");
    assert_fails(Codec::new(&context, "fib4\0", DIM, Default::default()), InvalidArgument, "NUL");
    let elsewhere = ContextOptions { device: Some("abacus"), ..Default::default() };
    assert!(Context::new(elsewhere).unwrap_err().message().contains("abacus"));
}

#[test]
fn a_shared_batch_cannot_change_a_sequence() -> Result<()> {
    let sequence = filled(&cache_of(&context(), &[indexed_layer()]), 10);
    let (rows, mut output) = (noise(1, &[2, 1, DIM]), floats(&[2, 1, DIM]));
    let step = AttendRows::new(rows.view(), rows.view(), rows.view());
    let mut batch = Batch::shared([&sequence, &sequence]).with_offsets(&[0, 1, 2]);
    let appending = batch.attend(0, step, Default::default(), output.out());
    assert_fails(appending, FailedPrecondition, "shared");
    assert_fails(batch.reserve(&[1, 1]), FailedPrecondition, "shared");
    batch.attend(0, step, AttendOptions { no_append: true, ..Default::default() }, output.out())?;
    assert_eq!(sequence.length(0)?, 10);
    Ok(())
}
